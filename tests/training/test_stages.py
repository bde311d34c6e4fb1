import json
import shlex
import signal
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from keras_onn import ONN, Run
from keras_onn.training import Recipe, Stages
from keras_onn.training.paper import learner
from keras_onn.training.paper import stages as module
from tests.helpers import tiny_backbone
from tests.training import worker

WORKER = [sys.executable, "-m", "tests.training.worker"]
QUICK = Recipe(epochs=12, optimizer="adamw", learning_rate=0.03, batch_size=8)


@pytest.mark.thorough
def test_each_stage_adds_to_the_last(photos, tmp_path):
    stages = Stages(ONN(tiny_backbone(), 3, levels=2), photos, tmp_path)
    baseline, focal = stages.baseline(Recipe(epochs=2)), stages.focal_point_training(QUICK)
    assert min(focal) < 0.8 * min(baseline)
    stages.unification(Recipe(epochs=15, optimizer="adamw", learning_rate=0.003))
    unified, merged = stages.score_unified(), stages.score_merged()
    assert (unified["images"], merged["images"]) == (5 * 12, 12)
    assert merged["top1"] == 1 > 0.7 > stages.score_backbone()["top1"]


def test_early_stopping_keeps_the_lowest_validation_loss(photos, tmp_path, monkeypatch):
    model, weights = ONN(tiny_backbone(), 3, levels=2), []

    def scripted(*args):
        weights.append(model.backbone.get_weights()[0])
        return [3, 1, 2, 2, 0][len(weights) - 1]

    monkeypatch.setattr(module.Stages, "_loss", scripted)
    assert Stages(model, photos, tmp_path).baseline(Recipe(patience=2)) == [3, 1, 2, 2]
    assert (weights[1] != weights[3]).any()
    np.testing.assert_array_equal(model.backbone.get_weights()[0], weights[1])


@pytest.mark.thorough
def test_killed_in_each_stage_it_ends_as_if_unbroken(photos, tmp_path):
    moments = ["Baseline, epoch 2", "Focal point training, epoch 2", "Reading photos"]
    for moment in [*moments, "Unification, epoch 2", "Report"]:
        command = [*WORKER, photos, tmp_path / "broken", "paper", moment]
        assert subprocess.run(command, capture_output=True).returncode == -signal.SIGKILL
    with pytest.raises(FileNotFoundError, match="same `train` command again"):
        Run(tmp_path / "broken").load_model()
    resumed, whole = (
        worker.train(photos, tmp_path / name, "paper") for name in ("broken", "whole")
    )
    assert resumed.metrics == whole.metrics
    for ours, expected in zip(
        resumed.load_model().weights, whole.load_model().weights, strict=True
    ):
        np.testing.assert_array_equal(ours, expected)


def tuned_losses(run):
    return [row["loss"] for row in run.metrics["candidates"] if "fine-tuned" in row["name"]]


@pytest.fixture(scope="module")
def single(photos, tmp_path_factory):
    return worker.train(photos, tmp_path_factory.mktemp("single"), "finetune")


def assert_agree(run, single):
    np.testing.assert_allclose(tuned_losses(run), tuned_losses(single), rtol=0.02, atol=1e-3)
    np.testing.assert_allclose(
        *(r.load_model().backbone.weights[0] for r in (run, single)), atol=1e-4
    )


def test_two_devices_agree_with_one(photos, single, tmp_path):
    script = """
import sys, tensorflow as tf
cpu, = tf.config.list_physical_devices("CPU")
tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
strategy = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
from tests.training.worker import train
train(*sys.argv[1:], "finetune", strategy=strategy)
"""
    subprocess.run([sys.executable, "-c", script, photos, tmp_path], check=True)
    assert_agree(Run(tmp_path), single)


@pytest.mark.thorough
def test_two_workers_agree_with_one(photos, single, tmp_path):
    # Workers listen on every interface, so they get a network with nothing but loopback.
    isolated = ["unshare", "--net", "--map-root-user", "sh", "-c"]
    if subprocess.run(shlex.join([*isolated, "true"]), shell=True).returncode:
        pytest.skip("cannot make a network namespace")
    # SIOCSIFFLAGS with IFF_UP, since `ip` may not be installed.
    up = "import fcntl, socket, struct; fcntl.ioctl(socket.socket(), 0x8914, struct.pack('16sH22x', b'lo', 1))"  # noqa: E501
    starts = []
    for index in (0, 1):
        cluster = {"worker": ["127.0.0.1:2301", "127.0.0.1:2302"]}
        config = json.dumps({"cluster": cluster, "task": {"type": "worker", "index": index}})
        command = [
            "timeout",
            "200",
            "env",
            f"TF_CONFIG={config}",
            *WORKER,
            photos,
            tmp_path,
            "finetune",
        ]
        starts.append(shlex.join(map(str, command)))
    script = (
        f"{shlex.join([sys.executable, '-c', up])} && {{ {starts[1]} & {starts[0]} && wait $!; }}"
    )
    subprocess.run([*isolated, script], check=True)
    assert_agree(Run(tmp_path), single)


@pytest.mark.parametrize("name", ["dense", "fold"])
def test_a_unifier_keeps_its_solved_start_if_training_only_harms(name, photos, tmp_path):
    stages = Stages(
        ONN(tiny_backbone(), 3, levels=2, unifier=name), photos, tmp_path, engine="keras"
    )
    assert stages.unification(Recipe(epochs=1, learning_rate=1e6))[0] > 1
    assert stages.score_merged()["top1"] == 1


def test_a_batch_in_parts_takes_the_same_steps(photos, tmp_path, monkeypatch):
    def kernel(cache):
        model = ONN(tiny_backbone(), 3, levels=1, unifier="mean")
        Stages(model, photos, tmp_path / cache).baseline(replace(QUICK, epochs=1))
        return model.backbone.get_weights()[0]

    whole = kernel("whole")
    monkeypatch.setattr(learner, "MOST_ACTIVATIONS", 100_000)
    assert learner._parts(tiny_backbone(), 8) > 1
    assert np.abs(whole - tiny_backbone().get_weights()[0]).max() > 0.01
    np.testing.assert_allclose(kernel("parts"), whole, atol=1e-4)
