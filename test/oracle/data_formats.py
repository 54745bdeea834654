"""Writes Parquet files with pyarrow, and records how `datasets` reads slices and lays out folders."""

import datetime
import decimal
import json
import tempfile
from pathlib import Path

import datasets
import pyarrow as pa
import pyarrow.parquet as pq

OUT = Path(__file__).parent.parent / "fixtures" / "data"

SLICES = [
    "train", "train[:]", "train[0:100]", "train[5:]", "train[:-5]", "train[-7:-2]", "train[-999:3]",
    "train[240:999]", "train[:1_0]", "train[:1%]", "train[:3%]", "train[5%:7%]", "train[-1%:]", "train[:-3%]",
    "train[10:20%]", "train[-100%:50%]", "train[50%:52%](pct1_dropremainder)", "train[:2]+test[-3:]",
    "test[:25%]+test[75%:]", "all",
]  # fmt: skip
SIZES = {"train": 250, "test": 10}

CONFIGS = """---
configs:
- config_name: main
  default: true
  data_files:
  - {split: train, path: main/a-*}
  - {split: hard, path: [main/z.jsonl, "main/b-[01].jsonl"]}
- config_name: deep
  data_files: "deep/**/*.jsonl"
- config_name: "2024"
  data_dir: year
---
"""
CARD_FILES = ["main/a-0", "main/a-1", "main/b-0", "main/b-2", "main/z", "deep/test", "deep/x/y", "year/train", "year/dev"]
LAYOUTS = [
    (["b", "a", "sub/c"], None, None),
    (["train", "test", "extra"], None, None),
    (["my_train_1", "my_train_2", "dev", "eval-set", "contest", "retrained"], None, None),
    (["train/a", "train/test", "x/valid/b", "test"], None, None),
    (["data/train_sft-00000-of-00002", "data/train_sft-00001-of-00002", "data/test-00000-of-00001-ab", "train"], None, None),
    (["train0", "train1", ".hidden/train2", "__pycache__/train3"], None, None),
    (CARD_FILES, CONFIGS, None),
    (CARD_FILES, CONFIGS, "deep"),
    (CARD_FILES, CONFIGS, "2024"),
]  # fmt: skip


def write_parquet():
    call = {"type": "function", "function": {"name": "add", "arguments": '{"a": 1}'}}
    rows = [
        {
            "id": n,
            "messages": [
                {"role": "user", "content": f"Café {n}?"},
                {"role": "assistant", "content": None, "tool_calls": [call]},
                {"role": "tool", "content": "2"},
            ][: 1 + 2 * (n % 2)],
            "rewards": ["math"] if n else None,
            "answer": f"00{n}",
        }
        for n in range(5)
    ]
    for codec in ["snappy", "zstd", "gzip"]:
        version = "2.0" if codec == "zstd" else "1.0"
        table = pa.Table.from_pylist(rows)
        pq.write_table(table, OUT / f"{codec}.parquet", compression=codec, row_group_size=2, data_page_version=version)
    # A column of nulls has an empty dictionary page.
    with_nulls = table.append_column("none", pa.nulls(len(rows), pa.string()))
    pq.write_table(with_nulls, OUT / "lz4.parquet", compression="lz4", write_statistics=False, store_schema=False)
    types = {
        "small": pa.array([-7], pa.int64()),
        "large": pa.array([2**63 - 1], pa.int64()),
        "lists": pa.array([[[1, None], [], [2**60]]], pa.list_(pa.list_(pa.int64()))),
        "nan": [float("nan")],
        "price": [decimal.Decimal("12.30")],
        "flag": [False],
        "day": [datetime.date(2024, 2, 1)],
        "time": [datetime.datetime(2024, 2, 1, 3, 4, 5)],
        "bytes": [b"\xff\x00"],
        "label": pa.array(["easy"]).dictionary_encode(),
        "counts": pa.array([[("a", 1)]], pa.map_(pa.string(), pa.int32())),
        "metadata": ['{"level": 2}'],
    }
    pq.write_table(pa.table(types), OUT / "types.parquet")
    many = [dict(prompt=f"p{n}", lists=[n % 7] * (n % 4) if n % 5 else None) for n in range(1100)]
    pages = dict(data_page_size=256, write_batch_size=64, compression="zstd", write_statistics=False)
    pq.write_table(pa.Table.from_pylist(many), OUT / "pages.parquet", **pages)
    # Uncompressed, so that damage reaches the decoders of each encoding.
    mixed = [dict(prompt=f"p{n % 5}", number=n * n, text=f"text {n}", flags=[n % 3 == 0] * (n % 3)) for n in range(40)]
    encodings = dict(number="DELTA_BINARY_PACKED", text="DELTA_BYTE_ARRAY")
    plain = dict(compression="none", use_dictionary=["prompt"], column_encoding=encodings, write_statistics=False)
    pq.write_table(pa.Table.from_pylist(mixed), OUT / "plain.parquet", store_schema=False, **plain)


def load(files, card=None, config=None, **options):
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryDirectory() as cache:
        for name, rows in files.items():
            path = Path(folder, f"{name}.jsonl")
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text("".join(json.dumps({"n": row}) + "\n" for row in rows))
        if card:
            Path(folder, "README.md").write_text(card)
        return datasets.load_dataset(folder, config, cache_dir=cache, keep_in_memory=True, **options)


def runs(numbers):
    """Consecutive numbers as [first, last + 1]."""
    found = []
    for number in numbers:
        if found and found[-1][1] == number:
            found[-1][1] += 1
        else:
            found.append([number, number + 1])
    return found


def main():
    OUT.mkdir(exist_ok=True)
    datasets.disable_progress_bars()
    write_parquet()
    numbered = {"train": range(SIZES["train"]), "test": range(1000, 1000 + SIZES["test"])}
    slices = {split: runs(load(numbered, split=split)["n"]) for split in SLICES}
    layouts = []
    for names, card, config in LAYOUTS:
        loaded = load({name: [name] for name in names}, card, config)
        splits = {split: list(rows["n"]) for split, rows in loaded.items()}
        layouts.append({"names": names, "card": card, "config": config, "splits": splits})
    (OUT / "datasets.json").write_text(json.dumps({"sizes": SIZES, "slices": slices, "layouts": layouts}) + "\n")


if __name__ == "__main__":
    main()
