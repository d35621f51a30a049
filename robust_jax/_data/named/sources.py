"""The data sets that have a name: their files, and where those come from."""

import dataclasses
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from . import readers

CIFAR_ARCHIVE, CIFAR_FOLDER = "cifar-10-binary.tar.gz", "cifar-10-batches-bin"
_IDX = [f"{s}-{kind}-ubyte" for s in ("train", "t10k") for kind in ("images-idx3", "labels-idx1")]


@dataclasses.dataclass(frozen=True)
class Source:
    """Where a named data set is.

    Attributes:
        read: From the paths of `files` to the training and the test set.
        downloads: The SHA-256 of each file at `site`. Where none is published, `sha256` guards it.
        sha256: `Dataset.checksum` of the official data.
    """

    read: Callable[..., Any] = list
    files: Sequence[str] = ()
    site: str = ""
    downloads: dict[str, str | None] = dataclasses.field(default_factory=dict)
    sha256: str | None = None
    system_folder: Path | None = None


def _gzipped(files: Sequence[str], *checksums: str | None) -> dict[str, str | None]:
    return {f"{file}.gz": checksum for file, checksum in zip(files, checksums, strict=True)}


def _of_idx(*paths: Path) -> list[readers.Split]:
    return [readers.idx(*paths[:2]), readers.idx(*paths[2:])]


SOURCES = {
    "cifar10": Source(
        readers.cifar,
        files=("data_batch_1.bin", "test_batch.bin"),
        site="https://www.cs.toronto.edu/~kriz",
        downloads={
            CIFAR_ARCHIVE: "c4a38c50a1bc5f3a1c5537f2155ab9d68f9f25eb1ed8d9ddda3db29a59bca1dd"
        },
        sha256="ef652b749b431043c63ca5551b7d112e27ff53d90e834db24ad0475c75a4c92b",
    ),
    "digits": Source(),
    "fashion-mnist": Source(
        _of_idx,
        files=_IDX,
        site="http://fashion-mnist.s3-website.eu-central-1.amazonaws.com",
        downloads=_gzipped(
            _IDX,
            "3aede38d61863908ad78613f6a32ed271626dd12800ba2636569512369268a84",
            "a04f17134ac03560a47e3764e11b92fc97de4d1bfaf8ba1a3aa29af54cc90845",
            "346e55b948d973a97e58d2351dde16a484bd415d4595297633bb08f03db6a073",
            "67da17c76eaffca5446c3361aaab5c3cd6d1c2608764d35dfb1850b086bf8dd5",
        ),
        sha256="ff053b7549318f80ca0688ea4d4763926c2de132532e451c063dacbe22946fbe",
        system_folder=Path("/usr/share/datasets/fashion-mnist"),
    ),
    "mnist": Source(
        _of_idx,
        files=_IDX,
        site="https://storage.googleapis.com/cvdf-datasets/mnist",
        downloads=_gzipped(
            _IDX,
            "440fcabf73cc546fa21475e81ea370265605f56be210a4024d2ca8f203523609",
            "3552534a0a558bbed6aed32b30c495cca23d567ec52cac8be1a0730e8010255c",
            "8d422c7b0a1c1c79245a5bcf07fe86e33eeafee792b84584aec276f5a2dbc4e6",
            "f7ae60f92e00ec6debd23a6088c31dbd2371eca3ffa0defaefb259924204aec6",
        ),
        sha256="9cb59c161f9465f71d90887a76645c3203a11caa68fbd50a8976a4fd3c777294",
    ),
    "svhn": Source(
        lambda *paths: map(readers.svhn, paths),
        files=("train_32x32.mat", "test_32x32.mat"),
        site="http://ufldl.stanford.edu/housenumbers",
        downloads={
            "train_32x32.mat": "435e94d69a87fde4fd4d7f3dd208dfc32cb6ae8af2240d066de1df7508d083b8",
            "test_32x32.mat": "cdce80dfb2a2c4c6160906d0bd7c68ec5a99d7ca4831afa54f09182025b6a75b",
        },
    ),
    "usps": Source(
        lambda *paths: map(readers.usps, paths),
        files=("zip.train", "zip.test"),
        site="https://hastie.su.domains/ElemStatLearn/datasets",
        downloads={"zip.train.gz": None, "zip.test.gz": None},
        sha256="3c03ada41220ec0b0a1f84863ffdd4c3a8c8bd7bbc677cc7d0eda225a5355787",
    ),
}
