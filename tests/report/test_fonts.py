"""Names in any script, in the pictures that the commands save."""

import numpy as np
import pytest
from matplotlib import font_manager
from matplotlib.ft2font import FT2Font
from PIL import Image

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


@pytest.fixture
def drawn(command, tmp_path):
    def draw(name, *words):
        values = np.random.default_rng(0).normal(140, 3, 300)
        rows = (f"{'B' if n % 2 else name},{value:.1f}" for n, value in enumerate(values))
        (data := tmp_path / "in.csv").write_text("\n".join(["k,value", *rows]), "utf-8")
        done = command(words[0], data, "--key", "k", *words[1:], "--plot", tmp_path / "plot.png")
        assert done.code == 0
        return np.asarray(Image.open(tmp_path / "plot.png")), done.err

    return draw


@pytest.mark.parametrize("name", ["simulate", "compare"])
def test_an_installed_font_tells_chinese_names_apart(name, drawn):
    fonts = (path for path in font_manager.findSystemFonts() if "emoji" not in path.lower())
    if not any(FT2Font(path).get_char_index(ord("钠")) for path in fonts):
        pytest.skip("no font has Chinese: on Debian, install fonts-wqy-microhei")
    (sodium, said), (potassium, _) = (
        drawn(key, name, *(("--sds", 2, "--points", 5) if name == "simulate" else (key, "B")))
        for key in "钠钾"
    )
    assert (sodium != potassium).any()
    assert "font" not in said


def test_with_no_such_font_one_message_says_what_to_install(drawn, monkeypatch):
    monkeypatch.setattr(font_manager, "findSystemFonts", list)
    assert drawn("钠", "compare", "钠", "B")[1].count("fonts-noto-cjk") == 1
