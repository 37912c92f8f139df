"""On btrfs with compression, direct reads go through the page cache, which must not keep them."""

import os
import shutil
import subprocess

import pytest
import wide_model


@pytest.fixture(scope="module")
def disk(tmp_path_factory):
    if not (shutil.which("mkfs.btrfs") and shutil.which("fincore")):
        pytest.skip("needs btrfs-progs and fincore")
    folder = tmp_path_factory.mktemp("btrfs")
    image, place = folder / "image", folder / "disk"
    place.mkdir()
    image.touch()
    os.truncate(image, 400 << 20)
    subprocess.run(["mkfs.btrfs", "-q", image], check=True)
    if subprocess.run(
        ["mount", "-o", "loop,compress=zstd:1", image, place], check=False
    ).returncode:
        pytest.skip("cannot mount an image")
    try:
        wide_model.write(place / "model", layers=2, intermediate=512)
        yield place
    finally:
        subprocess.run(["umount", place], check=True)
        image.unlink()


def cached_bytes(path):
    return int(subprocess.check_output(["fincore", "-nbo", "RES", path]))


def test_a_run_leaves_no_weights_in_the_page_cache(cli, disk):
    weights = disk / "model/model.safetensors"
    with weights.open() as file:
        os.fsync(file)
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    stats = cli.generate(disk / "model", wide_model.ids(64), 2)["stats"]
    assert stats["bytes_read"] > 8 << 20
    assert cached_bytes(weights) < 1 << 20


def test_doctor_says_so_and_a_pack_is_not_compressed(cli, disk):
    cli.output("pack", disk / "model", "-o", disk / "packed")
    found = cli.json("doctor", disk / "model", "--mirror", disk / "packed")
    assert (found["disk"]["compressed"], found["disk"]["direct_io"]) == (True, False)
    assert any("uncompressed" in advice for advice in found["advice"])
    assert [mirror["compressed"] for mirror in found["mirrors"]] == [False]
