"""Downloads, from a server on this machine."""

import dataclasses
import functools
import hashlib
import http.server
import io
import shutil
import tarfile
import threading

import numpy as np
import pytest

from robust_jax import load_dataset
from robust_jax._data.named.sources import CIFAR_ARCHIVE, CIFAR_FOLDER, SOURCES


@pytest.fixture
def serve(tmp_path, monkeypatch):
    """Publishes a folder as a data set's official files. Returns where they are served from."""
    root = tmp_path / "site"
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=root)
    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler)
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    monkeypatch.setenv("ROBUST_JAX_MIRROR", f"http://127.0.0.1:{server.server_port}")
    monkeypatch.setattr("pooch.core.time.sleep", lambda seconds: None)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))

    def publish(name, folder):
        sums = {
            file: checksum and hashlib.sha256((folder / file).read_bytes()).hexdigest()
            for file, checksum in SOURCES[name].downloads.items()
        }
        whole = SOURCES[name].sha256 and load_dataset(name, folder).checksum()
        source = dataclasses.replace(SOURCES[name], downloads=sums, sha256=whole)
        monkeypatch.setitem(SOURCES, name, source)
        return shutil.copytree(folder, root / name)

    yield publish
    server.shutdown()
    server.server_close()


def test_files_are_fetched_once_and_then_come_from_the_cache(serve, idx_folder, tmp_path):
    site = serve("mnist", idx_folder[0])
    (tmp_path / "new").mkdir()
    assert load_dataset("mnist", tmp_path / "new").checksum() == SOURCES["mnist"].sha256
    assert sorted(p.name for p in (tmp_path / "new").iterdir()) == sorted(
        SOURCES["mnist"].downloads
    )
    load_dataset("mnist")
    shutil.rmtree(site)
    assert load_dataset("mnist").checksum() == SOURCES["mnist"].sha256


@pytest.mark.parametrize(
    ("damage", "message"),
    [(b"<html>", "SHA256 hash .* does not match"), (None, "Not Found|not found")],
)
def test_a_failed_download_leaves_nothing(damage, message, serve, idx_folder, tmp_path):
    path = serve("mnist", idx_folder[0]) / "t10k-labels-idx1-ubyte.gz"
    path.write_bytes(damage) if damage else path.unlink()
    with pytest.raises(ValueError, match=message):
        load_dataset("mnist")
    assert not any((tmp_path / "cache/robust-jax").iterdir())


def test_usps_is_checked_by_its_values(serve, usps_folder):
    site, table = serve("usps", usps_folder[0]), usps_folder[1]["zip.test"]
    np.savetxt(site / "zip.test.gz", table[::-1], fmt="%g")
    with pytest.raises(ValueError, match="differ from the official"):
        load_dataset("usps")
    np.savetxt(site / "zip.test.gz", table, fmt="%.4f")
    assert len(load_dataset("usps").x_test) == 40


def test_cifar_is_read_from_its_archive(serve, tmp_path, rng):
    records = rng.integers(0, 10, (6, 32, 3073), np.uint8)
    with tarfile.open(tmp_path / CIFAR_ARCHIVE, "w:gz") as archive:
        names = [f"data_batch_{i}.bin" for i in range(1, 6)] + ["test_batch.bin"]
        for name, batch in reversed([*zip(names, records, strict=True)]):
            member = tarfile.TarInfo(f"{CIFAR_FOLDER}/{name}")
            member.size = batch.size
            archive.addfile(member, io.BytesIO(batch.tobytes()))
    (tmp_path / "only").mkdir()
    shutil.move(tmp_path / CIFAR_ARCHIVE, tmp_path / "only")
    serve("cifar10", tmp_path / "only")
    data = load_dataset("cifar10")
    np.testing.assert_array_equal(np.append(data.y_train, data.y_test), records[..., 0].ravel())


def test_offline_the_message_says_which_files_go_where(tmp_path):
    with pytest.raises(
        ValueError, match=rf"Put train_32x32.mat, test_32x32.mat from .* in {tmp_path}"
    ):
        load_dataset("svhn", tmp_path)


@pytest.mark.parametrize("failures", [2, 3])
def test_a_transfer_that_breaks_off_is_tried_again(failures, serve, idx_folder, monkeypatch):
    def cut_short(self, source, target):
        calls.append(self.path)
        target.write(source.read(20 if len(calls) <= failures else -1))

    calls = []
    serve("mnist", idx_folder[0])
    monkeypatch.setattr(http.server.SimpleHTTPRequestHandler, "copyfile", cut_short)
    if failures == 2:
        assert load_dataset("mnist").checksum() == SOURCES["mnist"].sha256 and len(calls) == 6
    else:
        with pytest.raises(ValueError, match="20 bytes read"):
            load_dataset("mnist")
