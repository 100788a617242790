"""A pass takes the cores that are free, within the user's and the system's limits."""

import types

import pytest
import torch

import lmmagic
from lmmagic.models import threads
from lmmagic.models.protocol import Request
from lmmagic.models.pytorch import threads as torch_threads
from tests.support.toys import tiny_network, tiny_tokenizer


class Machine:
    """Eight cores and a clock, of which this process may use the first four."""

    def __init__(self, monkeypatch):
        self.clock, self.own, self.busy = 0.0, 0.0, [0.0] * 8
        clocks = types.SimpleNamespace(monotonic=lambda: self.clock, process_time=lambda: self.own)
        clocks.sleep = lambda seconds: self.second(*self.load)
        monkeypatch.setattr(threads, "time", clocks)
        monkeypatch.setattr(threads, "_allowed", lambda: {0, 1, 2, 3})
        monkeypatch.setattr(threads.psutil, "cpu_times", self.cpu_times)

    def cpu_times(self, percpu):
        return [types.SimpleNamespace(user=seconds, system=0) for seconds in self.busy]

    def second(self, busy, own):
        self.load = busy, own
        self.clock, self.own = self.clock + 1, self.own + own
        self.busy = [
            seconds + more for seconds, more in zip(self.busy, busy + [0] * 8, strict=False)
        ]


@pytest.mark.parametrize(
    ("busy", "own", "free"),
    [
        ([1, 1, 1, 1], 4, 4),
        ([1, 1, 1, 1], 3.8, 4),  # a little for Jupyter itself
        ([1, 1, 1, 1], 3.5, 3),  # a busy process, which gets half a core while we take all
        ([0, 1, 0, 1], 0, 2),
        ([1, 1, 1, 1], 0, 1),
        ([0, 0, 0, 0, 1, 1, 1, 1], 0, 4),  # on cores that are not ours
        ([], 4, 4),  # a sandbox that reports nothing
    ],
)
def test_cores_that_others_use_are_left_to_them_and_taken_back(busy, own, free, monkeypatch):
    machine, cores = Machine(monkeypatch), threads.Cores()
    machine.second(busy, own)
    assert cores.free() == free
    machine.second([1] * free, free)
    assert cores.free() == 4
    with cores.one_reserved():
        assert cores.free() == 3


def test_a_program_that_ended_during_a_pause_takes_no_core_from_the_next_prefill(monkeypatch):
    machine, cores = Machine(monkeypatch), threads.Cores()
    machine.second([1, 1, 1, 1], 0)
    machine.second([], 0)
    assert cores.free() == 4


@pytest.mark.parametrize(
    ("setting", "quota", "most"),
    [
        ("", 16, 8),
        ("", 2, 2),
        ("3", 16, 3),
        ("12,1", 16, 12),
        ("6", 2, 2),
        ("0", 16, 8),
        ("x", 16, 8),
    ],
)
def test_the_users_setting_and_the_quota_bound_the_threads(setting, quota, most, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", setting)
    monkeypatch.setattr(threads.psutil, "cpu_count", lambda logical: 8)
    monkeypatch.setattr(threads.joblib, "cpu_count", lambda: quota)
    assert threads.most_threads.__wrapped__() == most


@pytest.mark.parametrize(("users", "free", "used"), [(3, 2, 2), (1, 4, 1), (3, 4, 3)])
def test_torch_gets_them_for_a_pass_and_keeps_the_users_setting(users, free, used, monkeypatch):
    setting, seen, tokenizer = [users], [], tiny_tokenizer()
    monkeypatch.setattr(torch, "get_num_threads", lambda: setting[-1])
    monkeypatch.setattr(torch, "set_num_threads", setting.append)
    monkeypatch.setattr(torch_threads, "most_threads", lambda: 4)
    monkeypatch.setattr(threads.CORES, "free", lambda: free)
    network = tiny_network(len(tokenizer))
    network.model.norm.register_forward_hook(lambda *_: seen.append(setting[-1]))
    lmmagic.model(network, tokenizer=tokenizer).predict([Request((5, 6))])
    assert set(seen) == {used} and setting[-1] == users
