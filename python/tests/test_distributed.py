"""Starts itself under torchrun."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.distributed as dist
from support import EMULATED, GPU, MIB, as_state_dict, moved_bytes, noise, pause, real_gpu, same

import headrace as hr


@pytest.mark.parametrize(
    ("backend", "ranks"), [("gloo", "3"), pytest.param("nccl", "gpu", marks=real_gpu)]
)
def test_under_torchrun(backend, ranks, tmp_path):
    command = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", ranks]
    command += ["--rdzv-backend", "c10d", "--rdzv-endpoint", "127.0.0.1:0"]
    command += ["--local-addr", "127.0.0.1", __file__, backend, tmp_path]
    environment = {**os.environ, "GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo"}
    ran = subprocess.run(
        command, env=environment, capture_output=True, text=True, timeout=150, check=False
    )
    assert ran.returncode == 0, ran.stderr
    assert ran.stdout.count("rank passed") == (torch.cuda.device_count() if ranks == "gpu" else 3)


def make_tree():
    random = np.random.default_rng(3)
    weight = torch.from_numpy(noise((1000, 701), "i4", random))
    small = [torch.from_numpy(noise(size, random=random)) for size in (0, 1, 255, 70_001)]
    state = as_state_dict([])
    state.update(w=weight, tied=weight.T, small=small, numpy=noise(3 * MIB + 5, random=random))
    return state


def check(found, tree):
    assert found["w"].data_ptr() == found["tied"].data_ptr()
    for one, other in zip(
        [found["tied"], *found["small"]], [tree["tied"], *tree["small"]], strict=True
    ):
        assert torch.equal(one.cpu(), other)
    same(hr.to_host(found["numpy"]), tree["numpy"])


def check_files(folder, rank, ranks, gpu):
    tree = make_tree()
    tree["tied"] = tree["w"]
    if rank == 0:
        hr.save({"tree": tree, "step": 3}, folder, max_shard_bytes=MIB)
        np.save(folder / "odd.npy", np.asfortranarray(tree["w"].numpy().astype(">i4")))
    dist.all_gather_object([None] * ranks, None)
    before, size = moved_bytes(gpu), tree["w"].nbytes + tree["numpy"].nbytes + 70_257
    found = hr.distributed.load(folder)
    # Its share, and the copies within the GPU.
    assert moved_bytes(gpu) - before <= size / ranks + size + 4096
    assert found["step"] == 3
    check({**found["tree"], "numpy": hr.to_host(found["tree"]["numpy"], like="numpy")}, tree)
    same(hr.to_host(hr.distributed.load(folder / "odd.npy")), tree["w"].numpy())
    assert torch.equal(hr.distributed.load(folder, device="cpu")["tree"]["w"], tree["w"])
    for value in (1, 2):  # The other ranks must not open the file that rank 0 is replacing.
        if rank == 0:
            hr.save_async(torch.full((9 * MIB,), value), folder / "latest")
        assert hr.distributed.load(folder / "latest").unique().tolist() == [value]
    if ranks > 1:
        with pytest.raises((FileNotFoundError, ValueError), match="gone"):
            hr.distributed.load(folder / "gone" if rank == 1 else folder)
        with pytest.raises(ValueError, match="ranks 0 and 1 differ"):
            hr.distributed.load(folder, keys=["tree.w" if rank == 1 else "tree.numpy"])


def check_stager(folder, rank, ranks):
    from torch.distributed import checkpoint as dcp
    from torch.distributed._shard import sharded_tensor
    from torch.distributed.tensor import DTensor, Shard, init_device_mesh

    parts = [torch.full((4, 3), float(rank + n), device=GPU) for n in (1, 2)]
    shard = sharded_tensor.Shard.from_tensor_and_offsets(parts[1], [4 * rank, 0], rank)
    state = {
        "new": DTensor.from_local(parts[0], init_device_mesh(GPU, (ranks,)), [Shard(0)]),
        "old": sharded_tensor.init_from_local_shards([shard], 4 * ranks, 3),
    }
    options = {"checkpoint_id": folder / "dcp", "process_group": dist.new_group(backend="gloo")}
    staged = hr.distributed.Stager().stage(state)
    torch._foreach_zero_(parts)
    dcp.save(staged, **options)
    dcp.load(state, **options)
    assert [each.unique().tolist() for each in parts] == [[rank + 1], [rank + 2]]


def run_rank(backend, folder):
    dist.init_process_group(backend)
    rank, ranks = dist.get_rank(), dist.get_world_size()
    gpu = rank % (2 if EMULATED else torch.cuda.device_count())
    pair = dist.new_group([1, 2]) if ranks > 2 else None
    if EMULATED:
        dist.group.WORLD.bound_device_id = torch.device("cuda", gpu)
    else:
        torch.cuda.set_device(gpu)
    tree = make_tree()
    size = tree["w"].nbytes + tree["numpy"].nbytes + 70_257

    found = hr.distributed.replicate(tree)
    check(found, tree)
    assert found["numpy"].device == gpu
    assert hr.stats(gpu).threads <= max(1, len(os.sched_getaffinity(0)) // ranks)

    # What a rank is not to upload may as well be wrong there.
    flat = noise(ranks * MIB, random=np.random.default_rng(4))
    mine = noise(ranks * MIB)
    mine[rank * MIB :][:MIB] = flat[rank * MIB :][:MIB]
    same(hr.to_host(hr.distributed.replicate(mine, dist.group.WORLD)), flat)

    hr.distributed._ROUND_BYTES = MIB
    with torch.cuda.stream(None if EMULATED else torch.cuda.Stream(gpu)):
        pause(1 if EMULATED else torch.cuda.current_stream(gpu).cuda_stream)
        before = moved_bytes(gpu)
        found = hr.distributed.replicate([tree, flat[::-2], "text"], device=gpu)
        # Its share, the copies within the GPU, and the array that is not dense.
        assert moved_bytes(gpu) - before <= size / ranks + size + flat.size / 2 + 4096
        check(found[0], tree)
        same(hr.to_host(found[1]), flat[::-2])
    assert hr.distributed.replicate({"no": "array"}) == {"no": "array"}

    if ranks > 1:
        for odd in ({"b": flat}, {"a": flat[1:]}, {"a": flat.view("i1")}):
            with pytest.raises(ValueError, match="ranks 0 and 1 differ"):
                hr.distributed.replicate(odd if rank == 1 else {"a": flat})
        with pytest.raises(ValueError, match="ranks 0 and 1 differ"):
            one, other = torch.zeros(2), torch.zeros(2)
            hr.distributed.replicate(as_state_dict([one, other, other if rank == 1 else one]))
        with pytest.raises((TypeError, ValueError), match="its dtype is object"):
            hr.distributed.replicate(np.array([None]) if rank == 1 else flat)
        for device, words in ((99, "GPU 99"), ("foo", "device is"), ("cpu", "0 and 1 differ")):
            with pytest.raises(ValueError, match=words):
                hr.distributed.replicate(flat, device=device if rank == 1 else gpu)
        assert hr.distributed.replicate(flat, device="cpu") is flat
        if rank != 0:
            check(hr.distributed.replicate(tree, pair), tree)
    check_files(folder, rank, ranks, gpu)
    dist.group.WORLD.bound_device_id = None
    check_stager(folder, rank, ranks)
    dist.barrier()
    dist.destroy_process_group()
    print("rank passed")


if __name__ == "__main__":
    run_rank(sys.argv[1], Path(sys.argv[2]))
