import os
import socket
import subprocess
import sys

import numpy as np
import pytest
from joblib.externals.loky import get_reusable_executor
from torch.distributed import TCPStore

import tabmend
from tabmend import Embedder, StackedClassifier

# Each process has its own noise and batch statistics. Without those, the shards of a batch must add up to the whole.
DETERMINISTIC = {
    "noise_level": 0.0,
    "dropout": 0.0,
    "batch_norm": False,
    "epochs": 3,
    "batch_size": 64,
    "device": "cpu",
}


def test_two_processes_train_same_networks_as_one(patients):
    def fit_classifier(device_count):
        model = StackedClassifier(devices=device_count, pretrain_epochs=1, members=2, **DETERMINISTIC)
        return model.fit(patients, patients.sick)

    try:
        serial = Embedder(2, devices=1, **DETERMINISTIC).fit(patients)
        parallel = Embedder(2, devices=2, **DETERMINISTIC).fit(patients)
        np.testing.assert_allclose(parallel.transform(patients), serial.transform(patients), atol=1e-4)
        expected_losses = serial.curves_[0].validation_losses
        np.testing.assert_allclose(parallel.curves_[0].validation_losses, expected_losses, rtol=1e-4)

        expected_probabilities = fit_classifier(1).predict_proba(patients)
        np.testing.assert_allclose(fit_classifier(2).predict_proba(patients), expected_probabilities, atol=1e-3)

        noisy_model = StackedClassifier(devices=2, device="cpu", epochs=8, pretrain_epochs=1, members=1)
        assert noisy_model.fit(patients, patients.sick).score(patients, patients.sick) > 0.8
    finally:
        get_reusable_executor().shutdown()


@pytest.mark.skipif(sys.platform != "linux", reason="names the loopback interface")
def test_torchrun_launch_writes_output_from_rank_zero_only(patients, tmp_path):
    """torchrun's own store listens on every interface, so this test provides one on loopback."""
    tabmend.write_table(patients, tmp_path / "in.csv")
    listener = socket.create_server(("127.0.0.1", 0))
    _, port = listener.getsockname()
    store = TCPStore("127.0.0.1", port, is_master=True, wait_for_workers=False, master_listen_fd=listener.detach())
    environment = os.environ | {
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": str(store.port),
        "TORCHELASTIC_USE_AGENT_STORE": "True",
        "TORCHELASTIC_RESTART_COUNT": "0",
        "WORLD_SIZE": "2",
        "GLOO_SOCKET_IFNAME": "lo",
        "OMP_NUM_THREADS": "1",
    }
    command = "-m tabmend embed in.csv -o z.csv --dims 2 --noise-level 0 --epochs 3 --batch-size 64 --device cpu"
    processes = [
        subprocess.Popen(
            [sys.executable, *command.split()],
            cwd=tmp_path,
            env=environment | {"RANK": rank, "LOCAL_RANK": rank},
            stdout=subprocess.PIPE,
        )
        for rank in "01"
    ]
    try:
        outputs = [process.communicate(timeout=120)[0] for process in processes]
    finally:
        for process in processes:
            process.kill()
    assert [process.returncode for process in processes] == [0, 0]
    assert b"Wrote z.csv" in outputs[0]
    assert outputs[1] == b""
    expected = Embedder(2, **DETERMINISTIC).fit_transform(patients)
    np.testing.assert_allclose(tabmend.read_table(tmp_path / "z.csv")[["z1", "z2"]], expected, atol=1e-4)
