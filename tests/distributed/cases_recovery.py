"""Workers die, and the model stays the same."""

import itertools
import re
import time

import pytest

import ooboost
from ooboost.cluster import crew
from tests.tables import SAMPLING, job_for, mixed_table, saved_bytes

pytestmark = pytest.mark.usefixtures("one_thread")


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    monkeypatch.setattr(crew, "RESTART_SECONDS", 0.0)
    monkeypatch.setattr(crew, "PATIENT_SECONDS", 3.0)


def kill(process):
    process.kill()
    process.wait()


def at_calls(monkeypatch, numbers, act):
    """Returns a counter of the driver's calls."""
    count, answer = itertools.count(), crew.Crew._answer

    def counted(*arguments):
        if next(count) in numbers:
            act()
        return answer(*arguments)

    monkeypatch.setattr(crew.Crew, "_answer", counted)
    return count


def test_two_workers_die_in_the_middle_of_rounds(commands, save, tmp_path, monkeypatch, caplog):
    table, job = job_for("multiclass", 3000, booster="dart")
    first = ooboost.train(table[:500], n_estimators=2, **job)
    data = save(table)
    job |= {"init_model": first, "n_estimators": 8, "max_depth": 3, "valid": data, **SAMPLING}
    living, rounds = list(commands.workers.values()), []
    at_calls(monkeypatch, (45, 100), lambda: kill(living.pop()))
    watch = {"callbacks": lambda state: rounds.append(state.number)}
    model = ooboost.train(data, client=commands.client, **job, **watch)
    assert caplog.text.count("Its work is being done again") == 2
    assert rounds == list(range(3, 11))
    assert saved_bytes(model, tmp_path) == saved_bytes(ooboost.train(data, **job), tmp_path)


def test_a_loss_at_any_call_of_a_default_job_changes_nothing(client, save, tmp_path, monkeypatch):
    """The actor loses everything, as it would with its worker, but no process has to start."""

    def forget(dask_worker):
        dask_worker.state.actors.update(dict.fromkeys(dask_worker.state.actors))

    data, victim = save(mixed_table(400)), max(client.nthreads())
    job = {"target": "y", "learning_rate": 0.9, "early_stopping_rounds": 1, "max_depth": 2}
    expected = saved_bytes(ooboost.train(data, **job), tmp_path)
    for numbers in [(0, 4, 12), (2, 11, 18, 40), (8, 17, 70, 72, 95)]:
        with monkeypatch.context() as patch:
            count = at_calls(patch, numbers, lambda: client.run(forget, workers=[victim]))
            assert saved_bytes(ooboost.train(data, client=client, **job), tmp_path) == expected
        assert next(count) > max(numbers)


def test_a_second_worker_dies_while_the_first_is_awaited(commands, save, tmp_path, monkeypatch):
    data, living = save(mixed_table(1000)), list(commands.workers.values())
    replace = crew.Crew._replace_lost

    def replace_and_lose_another(self):
        replace(self)
        if len(living) == 2:
            kill(living.pop())
            while len(commands.client.nthreads()) > 1:
                time.sleep(0.01)

    monkeypatch.setattr(crew.Crew, "_replace_lost", replace_and_lose_another)
    job = {"target": "y", "n_estimators": 3}
    watch = {"callbacks": lambda state: state.number == 1 and kill(living.pop())}
    model = ooboost.train(data, client=commands.client, **job, **watch)
    assert len(living) == 1
    assert saved_bytes(model, tmp_path) == saved_bytes(ooboost.train(data, **job), tmp_path)


def test_scoring_outlives_a_worker(commands, save, tmp_path, monkeypatch):
    data = save(mixed_table(900))
    model = ooboost.train(data, "y", n_estimators=2)
    at_calls(monkeypatch, [1], lambda: kill(next(iter(commands.workers.values()))))
    assert model.predict_to(data, tmp_path / "scores", client=commands.client) == 900
    assert len(list((tmp_path / "scores").iterdir())) == 5


def test_a_share_that_cannot_be_rebuilt_leaves_the_rounds_so_far(commands, save, tmp_path):
    data, job = save(mixed_table(2000)), {"target": "y", **SAMPLING}

    def spoil(state):
        if state.number == 2:
            data.rename(tmp_path / "moved")
            kill(next(iter(commands.workers.values())))

    own = {"client": commands.client, "callbacks": spoil, "work_dir": tmp_path}
    with pytest.raises(ooboost.ResourceError, match="redoing its work failed") as caught:
        ooboost.train(data, n_estimators=5, **job, **own)
    path, n_left = re.search(r"saved in (\S+)\. .*n_estimators=(\d)", str(caught.value)).groups()
    model = ooboost.train(tmp_path / "moved", init_model=path, n_estimators=n_left)
    unbroken = ooboost.train(tmp_path / "moved", n_estimators=5, **job)
    assert saved_bytes(model, tmp_path) == saved_bytes(unbroken, tmp_path)


def test_without_a_scheduler_the_job_ends_with_its_checkpoint(commands, save, tmp_path):
    """It comes last, since it ends the cluster."""
    data, job = save(mixed_table(2000)), {"target": "y", "n_estimators": 5}

    def end_the_cluster(state):
        if state.number == 3:
            commands.stop()

    own = {"client": commands.client, "callbacks": end_the_cluster, "checkpoint": tmp_path / "job"}
    with pytest.raises(ooboost.ResourceError, match="go on from round 3 of its checkpoint"):
        ooboost.train(data, **job, **own)
    assert ooboost.load(tmp_path / "job" / "model.oob").n_rounds == 3
