"""Models from the GPU equal the CPU's. Without CuPy, the GPU is emulated."""

import ctypes
import importlib.util
import sys
from pathlib import Path

import numpy as np
import pytest

import ooboost
from ooboost.growing.cuda import device, rows
from ooboost.store import layout
from tests.growing.cuda import emulation
from tests.tables import METHODS, SAMPLING, job_for, mixed_table, saved_bytes

HAS_CUPY = importlib.util.find_spec("cupy") is not None


@pytest.fixture(params=["resident", "half", "streamed"])
def same_model(request, monkeypatch, tmp_path):
    """Trains on both devices, with small pages. In a half, some stay and some are streamed."""
    if not HAS_CUPY:
        monkeypatch.setitem(sys.modules, "cupy", emulation)
    monkeypatch.setattr(layout, "MAX_PAGE_BYTES", 1)
    # The tables have too few pages to leave the usual room.
    monkeypatch.setattr(rows, "_CHUNKS_OF_ROOM", 4)
    start = rows.DeviceRows.__init__

    def with_budget(self, own_device, state, budget, resources):
        self._state = state
        page = sum(self._sizes(slice(0, 1)).values()) + 2_000
        pages = {"resident": 10**6, "half": 6, "streamed": 4}[request.param]
        start(self, own_device, state, pages * page, resources)
        assert bool(self._streamed) == (request.param != "resident")
        assert bool(self._resident) == (request.param != "streamed")

    monkeypatch.setattr(rows.DeviceRows, "__init__", with_budget)

    def check(data, **options):
        options = {"n_estimators": 2, "max_depth": 3, **options}
        cpu, gpu = (ooboost.train(data, device=each, **options) for each in ("cpu", "cuda"))
        assert len(cpu.ensemble.forest.nodes) > len(cpu.ensemble.forest)
        assert saved_bytes(gpu, tmp_path) == saved_bytes(cpu, tmp_path)

    return check


@pytest.mark.parametrize(
    ("booster", "objective"),
    [
        each
        for each in METHODS
        if each[0] in ("gbtree", "forest", "adaboost") or each[1] == "binary"
    ],
)
@pytest.mark.parametrize("same_model", ["half"], indirect=True)
def test_objectives_and_boosters(same_model, booster, objective):
    table, options = job_for(objective, 7_000, 0, booster)
    same_model(table, **options)


def test_leafwise_growth_with_sampling_constraints_and_watching(same_model):
    options = {"monotone_constraints": {"x": 1}, "interaction_constraints": [["x", "fl*", "shop"]]}
    options |= {
        "grow_policy": "leafwise",
        "max_leaves": 12,
        "max_depth": 0,
        "min_child_samples": 40,
    }
    same_model(mixed_table(7_000), target="y", metrics="auc", **SAMPLING, **options)


@pytest.mark.parametrize("n_columns", [1, 3, 8, 13])
@pytest.mark.parametrize("same_model", ["resident"], indirect=True)
def test_tiles_of_any_width_and_sums_that_carry(same_model, n_columns):
    random = np.random.default_rng(n_columns)
    matrix, weights = random.normal(size=(3_001, n_columns)), random.lognormal(0, 4, 3_001)
    same_model(matrix, target=matrix.sum(axis=1), weight=weights, max_depth=6)


def test_listed_and_long_codes(same_model):
    random = np.random.default_rng(0)
    matrix = random.normal(size=(7_168, 60))
    matrix[:, 1:] *= random.random((7_168, 59)) < 0.03
    same_model(matrix, target=matrix.sum(axis=1), max_bins=3_000)


@pytest.mark.parametrize("tree_method", ["hist", "exact"])
def test_continuing_on_a_store_of_several_layouts(same_model, tmp_path, tree_method):
    store = ooboost.prepare(mixed_table(5_120), tmp_path / "store", "y", tree_method=tree_method)
    first = ooboost.train(store, n_estimators=2)
    store.append(mixed_table(2_000, seed=1).filter(np.arange(2_000) % 7 > 0).drop_null())
    assert len({segment.layout for segment in store.segments}) == 2
    same_model(store, init_model=first, tree_method="hist", valid=mixed_table(300, seed=2))


@pytest.mark.parametrize("objective", ["binary", "squared_error"])
def test_full_pages_and_narrow_cells(monkeypatch, tmp_path, objective):
    if not HAS_CUPY:
        monkeypatch.setitem(sys.modules, "cupy", emulation)
    table, options = mixed_table(131_072, objective), {"n_estimators": 2, "n_threads": 1}
    first = ooboost.train(mixed_table(900, objective), "y", n_estimators=1)
    models = [
        ooboost.train(table, init_model=first, device=at, **options) for at in ("cpu", "cuda")
    ]
    assert saved_bytes(models[0], tmp_path) == saved_bytes(models[1], tmp_path)
    with pytest.raises(ooboost.ResourceError, match="Raise device_memory"):
        ooboost.train(table, "y", device="cuda", device_memory="1MB")


def test_what_cannot_run_is_refused(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    with pytest.raises(ooboost.ResourceError, match=r"pip install 'ooboost\[cuda\]'"):
        ooboost.train(mixed_table(50), "y", device="cuda")
    with pytest.raises(
        ooboost.ParameterError, match="device='cuda' cannot use tree_method='exact'"
    ):
        ooboost.train(mixed_table(50), "y", device="cuda", tree_method="exact")

    def no_driver():
        raise RuntimeError("cudaErrorInsufficientDriver")

    monkeypatch.setitem(sys.modules, "cupy", emulation)
    monkeypatch.setattr(emulation.cuda.runtime, "getDeviceCount", no_driver)
    with pytest.raises(ooboost.ResourceError, match=r"found no GPU.*InsufficientDriver"):
        ooboost.train(mixed_table(50), "y", device="cuda")


@pytest.mark.skipif(HAS_CUPY or sys.platform != "linux", reason="CuPy compiles them itself")
@pytest.mark.parametrize("architecture", ["sm_75", "sm_90"])
def test_the_kernels_compile_and_keep_subnormal_numbers(architecture):
    (folder,) = importlib.util.find_spec("nvidia.cuda_nvrtc").submodule_search_locations
    ctypes.CDLL(next(Path(folder).glob("lib/libnvrtc-builtins.so.*")), ctypes.RTLD_GLOBAL)
    nvrtc, program = ctypes.CDLL(f"{folder}/lib/libnvrtc.so.12"), ctypes.c_void_p()
    source = device.kernel_source().encode()
    nvrtc.nvrtcCreateProgram(ctypes.byref(program), source, b"kernels.cu", 0, None, None)
    # CuPy adds the last of these.
    options = [*device.COMPILE_OPTIONS, f"-arch={architecture}", "-ftz=true"]
    encoded = (ctypes.c_char_p * len(options))(*map(str.encode, options))

    def text_of(name):
        size = ctypes.c_size_t()
        getattr(nvrtc, f"nvrtcGet{name}Size")(program, ctypes.byref(size))
        text = ctypes.create_string_buffer(size.value)
        getattr(nvrtc, f"nvrtcGet{name}")(program, text)
        return text.value.decode()

    assert nvrtc.nvrtcCompileProgram(program, len(options), encoded) == 0, text_of("ProgramLog")
    assert "cvt.f64.f32" in text_of("PTX")
    assert ".ftz" not in text_of("PTX")


@pytest.mark.parametrize("same_model", ["resident"], indirect=True)
def test_subnormal_gradients(same_model):
    matrix = np.random.default_rng(0).normal(size=(7_000, 3))
    same_model(matrix, target=matrix[:, 0] * 1e-39)


@pytest.mark.parametrize("same_model", ["half"], indirect=True)
def test_folds(same_model):
    table, options = mixed_table(7_000), {"n_estimators": 2, "max_depth": 3, "n_folds": 2}
    cpu, gpu = (
        ooboost.cv(table, "y", time="x", device=each, **options) for each in ("cpu", "cuda")
    )
    assert gpu.history == cpu.history
    assert np.array_equal(gpu.predict(), cpu.predict(), equal_nan=True)
