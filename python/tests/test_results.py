"""What a call returns: `out=`, `copy=`, ties, the device "cpu", and PyTorch's tracers."""

import ctypes
import os

import numpy as np
import pytest
import torch
from support import GPU, arrived, on_gpu, python
from torch.fx.experimental.proxy_tensor import make_fx

import headrace as hr


def test_out_gets_the_sources_other_values():
    sent = {"w": hr.to_device(torch.ones(2)), "step": 2, "pair": (hr.to_device(torch.ones(1)), "b")}
    weights, first = torch.zeros(2), torch.zeros(1)
    out = {"w": weights, "step": 1, "pair": (first, "a")}
    assert hr.to_host(sent, out=out) is out
    assert out["w"] is weights and out["pair"][0] is first
    assert (weights.tolist(), first.item(), out["step"], out["pair"][1]) == ([1, 1], 1, 2, "b")


@pytest.mark.parametrize("start", [hr.to_host, hr.to_device])
@pytest.mark.parametrize("move", [hr.to_host, hr.to_device])
def test_integers_wrap_only_where_dtype_asks_for_it(start, move):
    out = move([torch.zeros(1, dtype=torch.int32) for _ in range(2)])
    fitting, too_large = start([torch.tensor([-7]), torch.tensor([2**40 + 5])])
    with pytest.raises(OverflowError, match=r"x\[1\] holds 1099511627781, which does not fit"):
        move([fitting, too_large], out=out)
    assert [each.item() for each in out] == [0, 0]
    assert move(fitting, out=out[0]).item() == -7
    assert move(too_large, out=out[1], dtype="int32").item() == 5


def test_out_is_filled_or_refused_if_the_source_has_no_arrays():
    out = {"step": 0}
    assert hr.to_host({"step": 1}, out=out) is out and out == {"step": 1}
    with pytest.raises(ValueError, match="out cannot be filled: x is a bytearray"):
        hr.to_host(bytearray(b"ab"), out=bytearray(2))


@pytest.mark.parametrize("start", [hr.to_device, np.copy])
@pytest.mark.parametrize("fields", [["x", "y"], ["x"]])
def test_an_out_of_some_fields_leaves_the_other_fields_alone(start, fields):
    table = np.zeros(3, [("x", "f4"), ("id", "i4"), ("y", "f4")])
    table["id"] = [7, 8, 9]
    hr.to_host(start(np.ones(3, table.dtype)[fields]), out=table[fields])
    assert table.tolist() == [(1, number, "y" in fields) for number in (7, 8, 9)]


def test_a_snapshot_has_its_own_row_of_a_record_array():
    table = np.zeros(2, "f4,f4")
    (row,) = hr.to_host([table[0]], copy=True)
    table[0] = (5, 5)
    assert row.tolist() == (0, 0)


def test_a_ctypes_array_is_an_array():
    numbers = (ctypes.c_float * 2)(1, 2)
    assert arrived(hr.to_device(numbers, like="torch"), torch.tensor([1.0, 2.0]))
    with pytest.raises(TypeError, match="convert it to a plain array"):
        hr.to_device([numbers])


@pytest.mark.parametrize("device", [None, "cpu"])
def test_pinned_empty_keeps_the_byte_order(device):
    assert hr.pinned_empty(2, ">f4", device=device).dtype == np.dtype(">f4")
    with pytest.raises(TypeError, match="the host's byte order"):
        hr.pinned_empty(2, ">f4", device=device, like="torch")


def test_the_state_of_a_lazy_module_moves():
    state = torch.nn.LazyLinear(2).state_dict()
    found, expected = hr.to_device(state)["weight"], state["weight"].to(GPU)
    assert (type(found), found.device) == (type(expected), expected.device)


def test_an_out_whose_axes_interleave_is_filled():
    values, memory = np.arange(1, 7, dtype="u1").reshape(3, 2), np.zeros(8, "u1")
    hr.to_host(hr.to_device(values), out=np.ndarray((3, 2), "u1", memory, strides=(2, 3)))
    assert memory.tolist() == [1, 0, 3, 2, 5, 4, 0, 6]
    with pytest.raises(ValueError, match="out overlaps itself"):
        hr.to_host(values, out=np.ndarray((3, 2), "u1", memory, strides=(2, 2)))


@pytest.mark.parametrize("move", [hr.to_host, hr.to_device])
def test_copy_shares_nothing_that_the_program_goes_on_to_change(move):
    sent = move({"step": torch.ones(1), "counts": np.ones(1), "groups": [{"lr": 0.1}]})
    snapshot = move(sent, copy=True)
    move([torch.zeros(1), np.zeros(1)], out=[sent["step"], sent["counts"]])
    sent["groups"][0]["lr"] = 0
    found = hr.to_host(snapshot)
    assert (found["step"].item(), found["counts"].item(), found["groups"]) == (1, 1, [{"lr": 0.1}])


@pytest.mark.parametrize("again", [lambda x: x, torch.Tensor.detach])
def test_one_tensor_given_twice_gives_two(again):
    ids = torch.arange(4)
    there = hr.to_device({"ids": ids, "labels": again(ids)})
    back = hr.to_host({"ids": there["ids"], "labels": again(there["ids"])})
    for batch in (there, back):
        batch["labels"][:2] = -100
        assert batch["ids"].tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize("keep_vars", [False, True])
def test_the_ties_of_a_state_dict_stay(keep_vars):
    model = torch.nn.Sequential(torch.nn.Embedding(4, 2), torch.nn.Linear(2, 4))
    model[1].weight = model[0].weight
    one, other = hr.to_device([model.state_dict(keep_vars=keep_vars), model.state_dict()])
    assert arrived(one["0.weight"], model[0].weight)
    assert one["0.weight"].is_set_to(one["1.weight"])
    assert not one["0.weight"].is_set_to(other["0.weight"])


def test_a_gradient_that_has_no_memory_comes_down():
    x = hr.to_device(torch.tensor([1.0, -2.0])).requires_grad_()
    (slope,) = torch.autograd.grad(x.sgn().sum(), x)
    assert hr.to_host({"slope": slope})["slope"].add(1).tolist() == [1, 1]


def test_the_second_derivative_of_an_l1_loss_crosses_the_link():
    x = torch.tensor([1.0, -2.0], requires_grad=True)
    (slope,) = torch.autograd.grad(hr.to_device(x).abs().sum(), x, create_graph=True)
    (slope * x).sum().backward()
    assert x.grad.tolist() == [1, -1]


def test_cpu_is_a_device_for_every_call():
    there = hr.to_device(torch.ones(2))
    for found in (hr.to_device(there, "cpu"), *hr.prefetch([there], torch.device("cpu"))):
        assert not on_gpu(found) and found.tolist() == [1, 1]


def test_one_script_runs_on_cpu_where_there_is_no_gpu():
    code = """
        import numpy as np, torch, headrace as hr
        x, device = torch.arange(6).reshape(3, 2), "cpu"
        assert hr.to_device({"x": x}, device)["x"] is x
        assert hr.to_device_async(x, device, dtype="float32").result().dtype == torch.float32
        assert [each.tolist() for each in hr.prefetch(x, device)] == x.tolist()
        halves = hr.stack([x.numpy()], device, permute=(1, 0), scale=0.5)
        assert halves.tolist() == [(x.T / 2).tolist()]
        assert hr.take(x, [2, 0], device).tolist() == [[4, 5], [0, 1]]
        assert hr.map_chunks(torch.Tensor.neg_, x, device=device, chunk_bytes=16).equal(-x)
        assert hr.pinned_empty(3, device=device).shape == (3,)
        assert hr.move_(torch.nn.Linear(2, 2), device, dtype="float64").bias.dtype == torch.float64
    """
    ran = python(code, env={**os.environ, "HEADRACE_DEVICE": "cuda", "CUDA_VISIBLE_DEVICES": ""})
    assert ran.returncode == 0, ran.stderr


TRACERS = {
    "make_fx": lambda function, x: make_fx(function)(x),
    "jit": lambda function, x: torch.jit.trace(function, x, check_trace=False),
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("tracer", TRACERS)
def test_a_trace_follows_a_move_and_refuses_what_it_could_not(tracer):
    def fill_out(x):
        return hr.to_device(x, out=torch.empty(2, device=GPU)) * 2

    for function in (lambda x: hr.to_host(hr.to_device(x) * 2), fill_out):
        assert TRACERS[tracer](function, torch.ones(2))(torch.arange(2.0)).tolist() == [0, 2]
    for function in (lambda x: hr.stack([x]), lambda x: hr.to_host(x, like="numpy")):
        with pytest.raises(TypeError, match="trace"):
            TRACERS[tracer](function, torch.ones(2))


def test_a_tracer_takes_a_numpy_source_for_a_constant():
    def scale(x):
        return x * hr.to_device(np.arange(3, dtype=">f4")[::-1], like="torch")

    ones = torch.ones(3, device=GPU)
    assert make_fx(scale)(ones)(2 * ones).tolist() == [4, 2, 0]
    assert torch.func.grad(lambda x: scale(x).sum())(ones).tolist() == [2, 1, 0]


def test_symbolic_tracing_is_refused():
    with pytest.raises(TypeError, match="it is a Proxy"):
        torch.fx.symbolic_trace(lambda x: hr.to_device(x))


@pytest.mark.parametrize(
    "transform",
    [torch.func.grad, torch.func.vmap, lambda f: lambda x: torch.func.jvp(f, (x,), (x,))[1]],
)
def test_torch_func_sees_through_a_move(transform):
    x = torch.arange(6.0).reshape(3, 2)
    found = transform(lambda x: hr.to_device(x).square().sum())(x)
    assert torch.equal(found, transform(lambda x: x.to(GPU).square().sum())(x))


def test_a_first_call_from_compiled_code_gives_no_warning():
    script = """
import warnings, torch, headrace as hr
step = torch.compile(lambda x: hr.to_host(hr.to_device(x + 1)) * 2, backend="eager")
with warnings.catch_warnings(record=True) as caught:
    warnings.simplefilter("always", UserWarning)
    print(step(torch.ones(1)).item(), [each for each in caught if each.category is UserWarning])
"""
    assert python(script).stdout == "4.0 []\n"


def test_a_compiled_function_moves_each_input():
    layer = torch.nn.Identity()
    step = torch.compile(
        lambda x: hr.to_host(hr.move_(layer)(hr.to_device_async(x + 1).result()) * 2),
        backend="aot_eager",
    )
    for size in (3, 3, 4):
        x = torch.rand(size, requires_grad=True)
        y = step(x)
        y.sum().backward()
        assert torch.equal(y, (x + 1) * 2) and x.grad.tolist() == [2] * size


@pytest.mark.filterwarnings("ignore")
def test_tensors_that_dlpack_cannot_describe_keep_their_types_and_names():
    bits = torch.ones(4, dtype=torch.uint8).view(torch.bits8)
    assert hr.to_host(hr.to_device(bits)).view(torch.uint8).tolist() == [1] * 4
    if hasattr(torch.Tensor, "has_names"):
        assert hr.to_device(torch.ones(2, names=["batch"])).names == ("batch",)


def test_take_leaves_its_ids_resizable():
    ids = torch.arange(2)
    hr.take(torch.ones(5), ids)
    assert torch.arange(5, out=ids.resize_(0)).tolist() == [0, 1, 2, 3, 4]


def test_out_keeps_its_own_values_and_gets_the_sources():
    source = {"inner": {"w": hr.to_device(torch.arange(4.0)), "step": 7}}
    out = {"inner": {"w": torch.zeros(4), "step": 0, "path": "kept"}}
    assert hr.to_host(source, out=out) is out
    assert out["inner"].pop("w").tolist() == [0, 1, 2, 3]
    assert out["inner"] == {"step": 7, "path": "kept"}
