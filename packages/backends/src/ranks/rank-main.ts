// What each rank runs when Espalier starts them itself. The first passes messages between the others and the
// socket that is named on the command line.
import { connect } from "node:net";
import { END_OF_JOB, readFrames, writeFrame } from "./frames.js";
import { joinJob } from "./membership.js";

// A service manager or a scheduler signals every process. The command then saves, and ends the ranks itself.
process.on("SIGTERM", () => undefined);
const link = joinJob();
if (link) {
  const socket = connect(process.argv[2]);
  link.listener = {
    onMessage: (rank, message) => writeFrame(socket, rank, message),
    onLost: (_, rank = 0) => writeFrame(socket, rank),
  };
  readFrames(socket, (rank, message) => (rank === END_OF_JOB ? process.exit(0) : link.send(rank, message)));
  socket.on("error", () => undefined);
  socket.on("close", () => {
    link.abort();
    process.exit(1);
  });
}
