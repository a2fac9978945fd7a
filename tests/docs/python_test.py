"""Runs the manual's Python blocks, each in a namespace of its own, but all in one process."""

import contextlib
import inspect
import os
import re
import tempfile
import unittest
from unittest import mock

from manual import ROOT, blocks, prose, skip_if_the_gpu_is_missing

skip_if_the_gpu_is_missing()
os.environ["HF_HUB_OFFLINE"] = "1"

import numpy as np  # noqa: E402
import torch  # noqa: E402
import transformers  # noqa: E402

import headrace as hr  # noqa: E402

EMULATED = os.environ["HEADRACE_DEVICE"] == "emulated"


def prelude():
    """The names that fragments use without making them."""
    images, labels = torch.rand(4, 3, 8, 8), torch.arange(4)
    return {
        "hr": hr,
        "np": np,
        "os": os,
        "torch": torch,
        "images": images,
        "labels": labels,
        "model": torch.nn.Linear(8, 2),
        "loader": [(images, labels)] * 3,
        "step": lambda batch: None,
        "activations": hr.to_device(images),
        "frames": [np.ones((8, 8, 3), np.uint8)] * 4,
        "ids": np.array([2, 0]),
        "a": torch.rand(100),
        "b": torch.rand(100),
        "c": torch.empty(100),
        "name": "llama",
        "folder": "llama",
    }


def parameters(function):
    return [(p.name, p.kind, p.default) for p in inspect.signature(function).parameters.values()]


class Python(unittest.TestCase):
    def setUp(self):
        """Makes the files that fragments read, and this process the one rank of a job."""
        self.enterContext(contextlib.chdir(self.enterContext(tempfile.TemporaryDirectory())))
        np.save("embeddings.npy", np.eye(4, dtype=np.float32))
        torch.save({"weight": torch.rand(4, 4)}, "weights.pt")
        sizes = {"vocab_size": 300, "hidden_size": 128, "intermediate_size": 256}
        config = transformers.LlamaConfig(**sizes, num_hidden_layers=1, num_attention_heads=2)
        transformers.LlamaForCausalLM(config).save_pretrained("llama")
        os.environ.update(LOCAL_RANK="0", GLOO_SOCKET_IFNAME="lo", NCCL_SOCKET_IFNAME="lo")
        torch.distributed.init_process_group(
            "gloo" if EMULATED else "cpu:gloo,cuda:nccl",
            store=torch.distributed.HashStore(),
            rank=0,
            world_size=1,
        )
        self.addCleanup(torch.distributed.destroy_process_group)
        if EMULATED:
            self.enterContext(mock.patch("torch.cuda.set_device"))

    def test_blocks_run_and_show_true_signatures(self):
        for block in blocks("python"):
            with self.subTest(str(block)):
                names = {"__name__": "__main__"} if block.is_program else prelude()
                exec(compile("\n" * (block.line - 1) + block.code, block.page, "exec"), names)
                for name in names.keys() & hr.__all__:
                    if inspect.isfunction(names[name]):
                        self.assertEqual(parameters(names[name]), parameters(getattr(hr, name)))


class Table(unittest.TestCase):
    def test_functions_have_the_parameters_that_are_listed(self):
        rows = re.findall(r"(?m)^\| `(\w+)\((.*?)\)` \|", prose(ROOT / "docs/python.md"))
        self.assertTrue(rows)
        for name, listed in rows:
            real = inspect.signature(getattr(hr, name)).parameters
            self.assertEqual(re.findall(r"\w+", listed), list(real), name)


if __name__ == "__main__":
    unittest.main()
