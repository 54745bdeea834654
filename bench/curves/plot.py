"""Draws the curves of a CSV file that main.ts wrote.

Usage: plot.py CSV_FILE IMAGE_FILE
"""

import csv
import sys
from collections import defaultdict

import matplotlib.pyplot as plt
import numpy as np

COLOURS = {"Espalier": "#1b7f4b", "TRL": "#c2571a"}

runs = defaultdict(lambda: defaultdict(list))
with open(sys.argv[1]) as file:
    for row in csv.DictReader(file):
        runs[row["trainer"]][row["seed"]].append([float(row[key]) for key in ("step", "seconds", "reward")])

# Time is worth a panel only where there is a peer to compare it with.
labels = ["Step", "Seconds"][: len(runs)]
figure, panels = plt.subplots(1, len(labels), figsize=(5.5 * len(labels), 3.2), sharey=True, squeeze=False)
for column, (panel, label) in enumerate(zip(panels[0], labels)):
    for trainer, seeds in runs.items():
        points = np.array(list(seeds.values()))
        for seed in points:
            panel.plot(seed[:, column], seed[:, 2], color=COLOURS[trainer], alpha=0.3, linewidth=0.8)
        mean = points.mean(axis=0)
        panel.plot(mean[:, column], mean[:, 2], color=COLOURS[trainer], label=f"{trainer}, mean of {len(seeds)}")
    panel.set_xlabel(label)
    panel.spines[["top", "right"]].set_visible(False)
panels[0][0].set_ylabel("Training reward")
panels[0][-1].legend(frameon=False, loc="lower right")
figure.tight_layout()
figure.savefig(sys.argv[2], dpi=110, metadata={"Software": None})
