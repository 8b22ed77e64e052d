import os
import stat
from concurrent.futures import ThreadPoolExecutor

import pytest

from channelkan_fast import InputError
from channelkan_fast.core.paths import atomic_output

ONNX = b"\x08\x0a\x12\x07pytorch"


def write(path, content=b"new"):
    with atomic_output(path) as scratch:
        scratch.write_bytes(content)


@pytest.mark.parametrize("mode", [0o600, 0o664])
def test_a_replaced_file_keeps_its_mode_from_the_first_byte(mode, tmp_path):
    out = tmp_path / "out"
    write(out)
    out.chmod(mode)
    with atomic_output(out) as scratch:
        assert stat.S_IMODE(scratch.stat().st_mode) == mode
        scratch.write_text("newer")
    assert (out.read_text(), stat.S_IMODE(out.stat().st_mode)) == ("newer", mode)


def test_a_second_writer_is_refused_under_any_name_until_the_first_ends(tmp_path):
    out, link = tmp_path / "out", tmp_path / "link"
    link.symlink_to(out)
    with atomic_output(out) as scratch, ThreadPoolExecutor() as pool:
        scratch.write_text("first")
        with pytest.raises(InputError, match=f"another run is writing {link}"):
            pool.submit(write, link).result()
    assert out.read_text() == "first"
    write(link)
    assert (out.read_text(), sorted(tmp_path.iterdir())) == ("new", [link, out])


def test_without_a_stated_kind_the_contents_are_compared(tmp_path):
    write(tmp_path / "graph", ONNX)
    write(tmp_path / "graph", ONNX + b"2")
    write(tmp_path / "notes")
    with pytest.raises(InputError, match="replaced by an ONNX graph"):
        write(tmp_path / "notes", ONNX)
    assert {path.read_bytes() for path in tmp_path.iterdir()} == {b"new", ONNX + b"2"}


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("absent/out", "its folder doesn't exist"),
        ("protected", "it is write-protected"),
        ("n" * 300, "File name too long"),
        ("loop", ".*(loop|symbolic links)"),
        ("pipe", "it isn't a regular file"),
        ("/proc/out", ""),
    ],
)
def test_an_unwritable_output_is_named_as_given_before_the_work(name, cause, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "protected").touch(0o444)
    os.symlink("loop", "loop")
    os.mkfifo("pipe")
    with pytest.raises(InputError, match=f"^can't write {name}: {cause}"), atomic_output(name):
        pytest.fail("the work began")
