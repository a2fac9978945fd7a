"""Writes each fuzz target's first inputs into a subfolder of the folder that is named."""

import gzip
import json
import struct
import sys
from pathlib import Path

TRACES = Path(__file__).parents[1] / "tools/traces"
EVENTS_KEPT = 60

# As in tools/profile/event.hpp and spool.hpp.
EVENT = struct.Struct("<qqQ5IH3B2?13x")
HEADER = struct.Struct("<3Q40x")
KINDS = ("", "copy-call", "launch", "wait", "stream-wait", "pin", "unpin", "allocation", "startup")
KINDS += ("call", "kernel", "copy", "memset", "text", "command-line")
DIRECTIONS = (None, "upload", "download", "other")
MEMORIES = (None, "pageable", "pinned", "managed")

MACHINE = (
    "0-3,8|5|1|4|||0|4(x2),3|2|0::/a\n2:cpu:/\n|MemTotal: 4096 kB\nMemAvailable: 99 kB\n|max 100000"
    "|350000 100000|0-7,9|65536|anon 4096\n|-1|100000|always [never]|1|16.0 GT/s PCIe|16"
)
SAFETENSORS = {
    "__metadata__": {"format": "pt"},
    "a": {"dtype": "F32", "shape": [2, 3], "data_offsets": [3, 27], "more": [{"x": 1.5}, None]},
    "b": {"dtype": "F4", "shape": [6], "data_offsets": [0, 3]},
    "c": {"dtype": "BF16", "shape": [0, 9], "data_offsets": [3, 3]},
}


def shortened(trace: dict) -> dict:
    """With events from the middle of the run, where its loop is."""
    events = [each for each in trace["traceEvents"] if each["ph"] == "X"]
    first = max(0, len(events) - EVENTS_KEPT) // 2
    events = events[first : first + EVENTS_KEPT]
    header = trace["metadata"]["headrace"]
    sites = [site[:2] for site in header["sites"]]
    header |= {"events": len(events), "sites": sites}
    return {"metadata": trace["metadata"], "traceEvents": events}


def spool_of(trace: dict) -> bytes:
    texts: dict[str, int] = {}

    def number(text: str) -> int:
        return texts.setdefault(text, len(texts) + 1)

    def record(kind: str, name: int, size: int = 0) -> bytes:
        return EVENT.pack(0, 0, size, 1, 0, 0, name, 0, 0, KINDS.index(kind), 0, 0, False, False)

    events = record("command-line", number("python\0train.py\0"))
    for each in trace["traceEvents"]:
        args, start = each["args"], round(1000 * each["ts"])
        events += EVENT.pack(
            *(start, start + round(1000 * each["dur"]), args.get("bytes", 0), 1),
            *(args.get("stream", args.get("thread")), args["id"], number(each["name"])),
            number(f"P\t{args.get('site')}\tstep\ttrain.py\nN\t1a0\tlibcudart.so\n"),
            *(0, KINDS.index(each["cat"]), DIRECTIONS.index(args.get("way"))),
            *(MEMORIES.index(args.get("memory")), args.get("untouched", False), False),
        )
    for text, name in texts.items():
        data = text.encode()
        events += record("text", name, len(data)) + data + bytes(-len(data) % EVENT.size)
    return HEADER.pack(0, 1, 1) + events


def main(folder: Path) -> None:
    traces = [
        shortened(json.loads(gzip.decompress(path.read_bytes())))
        for path in sorted(TRACES.iterdir())
    ]
    seeds = {
        "options": [b" 64 MiB", b"-9223372036854775808", b"17179869183g"],
        "machine": [MACHINE.encode()],
        "budget": [bytes(range(32))],
        "trace": [json.dumps(each, separators=(",", ":")).encode() for each in traces],
        "spool": [spool_of(each) for each in traces],
        "safetensors": [bytes([27]) + json.dumps(SAFETENSORS).encode()],
    }
    for target, inputs in seeds.items():
        (folder / target).mkdir(parents=True, exist_ok=True)
        for n, each in enumerate(inputs):
            (folder / target / f"seed-{n}").write_bytes(each)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
