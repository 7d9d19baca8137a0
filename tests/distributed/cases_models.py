"""A cluster gives the model of one process, bit for bit."""

import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import ooboost
from ooboost.cluster import crew
from ooboost.cluster.host import Branch
from ooboost.distributed.share import Share
from ooboost.params import Params
from ooboost.progress import Progress
from ooboost.resources import Resources
from tests.tables import SAMPLING, job_for, mixed_table, saved_bytes
from tests.test_cli import run

pytestmark = pytest.mark.usefixtures("one_thread")


@pytest.fixture
def assert_same(client, tmp_path):
    def assert_same(data, workers=3, **options):
        options = {"target": "y", "n_estimators": 3, "max_depth": 3} | options
        alone = ooboost.train(data, **options)
        shared = ooboost.train(data, client=client, workers=workers, **options)
        assert saved_bytes(shared, tmp_path) == saved_bytes(alone, tmp_path)
        return shared

    return assert_same


@pytest.mark.parametrize("workers", [1, 2, 3])
@pytest.mark.parametrize("policy", ["depthwise", "leafwise"])
def test_any_number_of_workers_over_uneven_files(assert_same, save, workers, policy):
    assert_same(save(mixed_table(5000)), workers, grow_policy=policy, max_depth=None, **SAMPLING)


@pytest.mark.parametrize(
    ("booster", "objective", "options"),
    [
        ("gbtree", "multiclass", {"min_child_samples": 20}),
        ("gbtree", "huber", {"sampling_method": "gradient", "subsample": 0.5}),
        ("gbtree", "tweedie", {"metrics": ["gini", "rmse"]}),
        ("gbtree", "custom", {"metrics": [lambda labels, scores: abs(labels - scores)]}),
        ("dart", "binary", {"metrics": ["auc", "average_precision", "accuracy"]}),
        ("friedman", "quantile", {"monotone_constraints": {"x": 1}}),
        ("forest", "multiclass", {}),
        ("adaboost", "binary", {"subsample": 0.7}),
    ],
)
def test_methods_with_validation(assert_same, save, booster, objective, options):
    table, own = job_for(objective, 3000, booster=booster)
    valid = save(job_for(objective, 500, 1, booster)[0], "valid", cuts=[0.9])
    assert_same(save(table), valid=valid, early_stopping_rounds=2, **own, **options)


@pytest.mark.parametrize("role", [{}, {"group": "shop"}, {"time": "x"}])
def test_a_model_that_chooses_its_own_rounds(assert_same, save, role):
    options = {"n_estimators": None, "learning_rate": 0.8, "early_stopping_rounds": 1}
    assert_same(save(mixed_table(600)), **options, **role)


def test_csv_with_a_filter_weights_of_0_and_a_share_without_rows(assert_same, save, caplog):
    table = mixed_table(3000, "multiclass").append_column("row", pa.array(range(3000)))
    table = table.set_column(7, "w", pa.array(np.arange(3000) % 5))
    late = pa.array([None] * 2000 + ["a", "b"] * 500)
    data = save(table.append_column("late", late), ending="csv", cuts=[0.33, 0.66])
    assert_same(data, weight="w", where="row < 900 OR row > 2100", subsample=0.5)
    assert "Only 2 of 3 workers have rows" in caplog.text


def test_row_groups_of_one_file_with_sampled_bins_and_too_many_levels(assert_same, tmp_path):
    random, n_rows = np.random.default_rng(0), 150_000
    ids = random.integers(10**6, size=n_rows) // random.choice([1, 10_000], n_rows, p=[0.7, 0.3])
    x = random.normal(size=n_rows)
    # Its first share has too few values to fill the table of distinct ones.
    drifting = np.where(np.arange(n_rows) < 60_000, ids % 200, x)
    columns = {"id": ids, "x": x, "drifting": drifting, "y": x + ids % 2 > 2}
    pq.write_table(pa.table(columns), tmp_path / "one.parquet", row_group_size=20_000)
    assert_same(tmp_path / "one.parquet", categorical="id", valid=tmp_path / "one.parquet")


def test_sparse_ranking_files(assert_same, client, tmp_path):
    random = np.random.default_rng(0)
    for index in range(3):
        lines = [
            f"{random.integers(3)} qid:{100 * index + row // 10} "
            + " ".join(f"{at}:{random.random():.4f}" for at in sorted(random.choice(40, 4, False)))
            for row in range(400)
        ]
        (tmp_path / f"{index}.libsvm").write_text("\n".join(lines))
    job = {"target": None, "objective": "lambdarank", "group": "qid", "metrics": "ndcg"}
    assert_same(tmp_path / "*.libsvm", max_bins=16, min_child_weight=0, **job)
    with (tmp_path / "0.libsvm").open("a") as file:
        file.write("\n1 qid:100 3:1")
    with pytest.raises(ooboost.DataError, match="each group must lie within one file"):
        ooboost.train(tmp_path / "*.libsvm", client=client, **job)


@pytest.mark.parametrize("booster", ["gbtree", "dart"])
def test_continuing(assert_same, save, booster):
    first = ooboost.train(mixed_table(500, seed=1), "y", n_estimators=3, booster=booster)
    data = save(mixed_table(2000))
    assert assert_same(data, init_model=first, valid=data).n_rounds == 6


def test_a_checkpoint_moves_between_a_cluster_and_one_process(client, save, tmp_path):
    data, job = save(mixed_table(2000)), {"target": "y", "weight": "w", **SAMPLING}
    for n_rounds, place in enumerate([client, None, client], 1):
        own = {"n_estimators": n_rounds, "checkpoint": tmp_path / "job", "client": place}
        numbers = []
        model = ooboost.train(data, callbacks=lambda at: numbers.append(at.number), **job, **own)  # noqa: B023
        assert numbers == [n_rounds]
    unbroken = ooboost.train(data, n_estimators=3, **job)
    assert saved_bytes(model, tmp_path) == saved_bytes(unbroken, tmp_path)


def test_two_trainings_share_workers_that_pass_calls_on(client, save, tmp_path, monkeypatch):
    monkeypatch.setattr(crew, "FAN_IN", 1)
    data, together = save(mixed_table(3000)), threading.Barrier(2, timeout=60)
    jobs = [{"target": "y", "n_estimators": 5, "metrics": "auc", "subsample": s} for s in (0.5, 1)]
    own = {"client": client, "callbacks": lambda _: together.wait() and False}
    with ThreadPoolExecutor(2) as pool:
        models = list(pool.map(lambda job: ooboost.train(data, **job, **own), jobs))
    for model, job in zip(models, jobs, strict=True):
        assert saved_bytes(model, tmp_path) == saved_bytes(ooboost.train(data, **job), tmp_path)


@pytest.mark.parametrize("count", [1, 4, 5, 64, 300])
def test_a_tree_of_calls_keeps_the_order_and_bounds_each_fan_in(count):
    def walk(branches):
        assert len(branches) <= crew.FAN_IN
        return [key for each in branches for key in (each.key, *walk(each.below))]

    assert walk(crew.tree_of([Branch("", key) for key in range(count)])) == list(range(count))


def test_commands_connect_by_address(commands, save, tmp_path, monkeypatch):
    save(mixed_table(2000), ending="csv")
    monkeypatch.chdir(tmp_path)
    cluster = ("--client", commands.address, "--json")
    run("train", "rows", "--target", "y", "--n-estimators", 3, "-o", "m.oob", *cluster)
    model = ooboost.train("rows", "y", n_estimators=3)
    assert (tmp_path / "m.oob").read_bytes() == saved_bytes(model, tmp_path)
    done = run("predict", "m.oob", "rows", "--keep", "x", "-o", "scores", *cluster)
    assert json.loads(done.stdout)["n_rows"] == 2000
    assert sorted(each.name for each in (tmp_path / "scores").iterdir()) == [
        f"{index}.parquet" for index in range(5)
    ]
    model.predict_to("rows", "all.parquet", keep="x")
    assert pq.read_table("scores").equals(pq.read_table("all.parquet"))
    assert "exists" in run("predict", "m.oob", "rows", "-o", "scores", *cluster, exit_code=2).stderr


def test_scores_keep_partitions_and_appear_whole_or_not_at_all(client, tmp_path):
    table = mixed_table(900)
    model = ooboost.train(table, "y", n_estimators=2)
    pq.write_to_dataset(table, tmp_path / "rows", ["count"], basename_template="{i}.parquet")
    n_rows = model.predict_to(tmp_path / "rows", tmp_path / "s.csv", where="x > 0", client=client)
    assert n_rows == (table["x"].to_numpy() > 0).sum()
    assert (tmp_path / "s.csv" / "count=2" / "0.csv").read_text().startswith('"prediction"\n0.')
    (tmp_path / "rows" / "z.csv").write_text(",".join(table.column_names) + "\n" + "no," * 8 + "1")
    with pytest.raises(ooboost.DataError, match=r"z\.csv, line 2"):
        model.predict_to(tmp_path / "rows", tmp_path / "failed", client=client)
    assert sorted(each.name for each in tmp_path.iterdir()) == ["rows", "s.csv"]


def test_what_a_cluster_cannot_do_is_refused_by_name(client, save, tmp_path):
    table, lock = mixed_table(300), threading.Lock()
    data = save(table)
    store = ooboost.prepare(data, tmp_path / "store", "y")
    for own, options, message in [
        (table, {}, "data must be files"),
        (store, {}, "not a store"),
        (data, {"valid": table}, "valid must be files"),
        (data, {"tree_method": "exact"}, "tree_method='exact'"),
        (data, {"device": "cuda"}, "device='cuda'"),
        (data, {"objective": lambda y, m: (m - y, 1.0 + lock.locked())}, "must be picklable"),
        (data, {"memory": "3GB"}, "to spare within its limit"),
        (data, {"where": "x > 99"}, "gave no rows"),
        (data, {"objective": "gamma"}, r"0\.parquet, row"),
    ]:
        with pytest.raises(ooboost.OOBoostError, match=message):
            ooboost.train(own, "y", n_estimators=1, client=client, **options)
    with pytest.raises(ooboost.ParameterError, match="cv has no parameter 'client'"):
        ooboost.cv(data, "y", client=client)


def test_a_local_cluster_listens_on_loopback_and_ends_with_the_job(save, tmp_path):
    data, me, listening = save(mixed_table(2000)), psutil.Process(), []
    before = set(me.children(recursive=True))

    def look(_):
        for process in (me, *set(me.children(recursive=True)) - before):
            listening.extend(e.laddr.ip for e in process.net_connections() if e.status == "LISTEN")

    job = {"target": "y", "n_estimators": 1, "work_dir": tmp_path / "work"}
    model = ooboost.train(data, workers=2, callbacks=look, **job)
    assert saved_bytes(model, tmp_path) == saved_bytes(ooboost.train(data, **job), tmp_path)
    assert len(listening) >= 6
    assert set(listening) == {"127.0.0.1"}
    left = set(me.children(recursive=True)) - before
    assert all("resource_tracker" in "".join(each.cmdline()) for each in left)
    assert not list((tmp_path / "work").iterdir())


def test_a_worker_that_cannot_import_ooboost_says_so_and_lives(client):
    job = crew.Crew(client, Params(), Share)
    job._recipe = job._recipe.replace(b"ooboost.cluster", b"absent_.cluster")
    with pytest.raises(ooboost.ResourceError, match=r"cannot run ooboost.*absent_"):
        job.surviving(list, list)
    job.keep([])
    assert len(client.nthreads()) == 3


def test_leaving_a_job_stops_its_work_on_the_workers(client, tmp_path):
    def work(state):
        (tmp_path / "started").touch()
        try:
            while True:
                Progress("Working", "rows", None).advance(1)
        finally:
            (tmp_path / "stopped").touch()

    def await_file(name):
        deadline = time.monotonic() + 30
        while not (tmp_path / name).exists():
            assert time.monotonic() < deadline
            time.sleep(0.01)

    params = Params(client=client, workers=1)
    with ThreadPoolExecutor(1) as pool, crew.hiring(params, Resources(params), Share) as job:
        asking = pool.submit(job.surviving, lambda: job.ask(work), list)
        await_file("started")
    await_file("stopped")
    assert isinstance(asking.exception(), KeyboardInterrupt)


def test_scores_of_one_partition_into_a_private_folder(client, tmp_path):
    table = mixed_table(200)
    (tmp_path / "rows" / "k=1").mkdir(parents=True)
    (tmp_path / "scores").mkdir(0o700)
    pq.write_table(table, tmp_path / "rows" / "k=1" / "a.parquet")
    model = ooboost.train(table, "y", n_estimators=1)
    model.predict_to(tmp_path / "rows", tmp_path / "scores", ["k", "x"], client=client)
    assert pq.read_table(tmp_path / "scores").column_names == ["x", "prediction", "k"]
    assert (tmp_path / "scores").stat().st_mode & 0o777 == 0o700
