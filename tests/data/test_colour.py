import gzip
import types

import numpy as np
import pytest
from scipy.io import savemat

from robust_jax import load_dataset, recipes


@pytest.fixture
def images(rng):
    return rng.integers(0, 256, (40, 32, 32, 3), np.uint8), np.arange(40, dtype=np.uint8) % 10


@pytest.fixture
def folder(tmp_path, images):
    x, y = images
    planes = (x[..., channel].reshape(40, -1) for channel in range(3))
    records = np.column_stack([y, *planes]).tobytes()
    (cifar := tmp_path / "cifar-10-batches-bin").mkdir()
    for name in ("data_batch_1.bin", "test_batch.bin"):
        (cifar / name).write_bytes(records)
    (cifar / "data_batch_3.bin.gz").write_bytes(gzip.compress(records))
    for name in ("train_32x32.mat", "test_32x32.mat"):
        savemat(tmp_path / name, {"X": np.moveaxis(x, 0, -1), "y": np.where(y, y, 10)[:, None]})
    return tmp_path


@pytest.mark.parametrize(
    ("name", "train", "attack"),
    [("cifar10", 80, (8 / 255, 7, 0.01)), ("svhn", 40, (4 / 255, 10, 0.005))],
)
def test_the_official_layout_and_the_papers_attack(name, train, attack, folder, images, capsys):
    data = load_dataset(name, folder)
    np.testing.assert_allclose(data.x_test, images[0] / 255, rtol=1e-6)
    np.testing.assert_array_equal(data.y_train, np.resize(images[1], train))
    assert ("2 of CIFAR-10's 5" in capsys.readouterr().err) == (name == "cifar10")
    paper = types.SimpleNamespace(**recipes.get(None, data, preset="paper").settings)
    assert (paper.radius, paper.pgd_steps, paper.pgd_step_size) == pytest.approx(attack)
    assert (paper.attack_steps, paper.overshoot, paper.mirror) == (attack[1], 1, name == "cifar10")


def test_a_radius_meant_for_bytes_is_refused(folder):
    data = load_dataset("svhn", folder)
    assert recipes.get(None, data, norm="l1", radius=8).ball.radius == 8
    for norm, radius in (("linf", 8), ("linf", 1), ("l2", 128)):
        with pytest.raises(ValueError, match=f"--radius {radius}/255"):
            recipes.get(None, data, norm=norm, radius=radius)


@pytest.mark.parametrize(
    "damage", [lambda data: data[:-9], lambda data: b"", lambda _: b"<p>" * 3073]
)
@pytest.mark.parametrize(
    ("name", "file"),
    [("cifar10", "cifar-10-batches-bin/test_batch.bin"), ("svhn", "test_32x32.mat")],
)
def test_a_damaged_file_is_named(name, file, damage, folder):
    (folder / file).write_bytes(damage((folder / file).read_bytes()))
    with pytest.raises(ValueError, match=r"test_.*Download it again"):
        load_dataset(name, folder)
