"""Fonts for the names and units in a picture, which may be in any script."""

import logging
from contextlib import suppress

from matplotlib import font_manager
from matplotlib.figure import Figure
from matplotlib.ft2font import FT2Font
from matplotlib.text import Text

_log = logging.getLogger("nextpatient")


def make_legible(figure: Figure) -> None:
    """Let a figure's texts fall back on installed fonts that have their letters, or warn."""
    texts = figure.findobj(Text)
    letters = {ord(letter) for text in texts for letter in text.get_text() if letter.isprintable()}
    missing = (
        letters - FT2Font(font_manager.findfont(texts[0].get_fontproperties())).get_charmap().keys()
    )
    families = []
    # Matplotlib's own list is cached, and would lack a font that the user has just installed.
    for path in sorted(font_manager.findSystemFonts()) if missing else ():
        with suppress(RuntimeError, OSError):  # Matplotlib cannot read every font.
            font = FT2Font(path)
            if font.scalable and (found := missing & font.get_charmap().keys()):
                font_manager.fontManager.addfont(path)
                families.append(font.family_name)
                missing -= found
        if not missing:
            break
    for text in texts:
        text.set_fontfamily([*text.get_fontfamily(), *families])
    if missing:
        _log.warning(
            "No installed font has some letters of the names in the plot, so they are drawn as "
            "boxes. Install Noto Sans for their script: on Debian or Ubuntu, the packages "
            "fonts-noto-core and fonts-noto-cjk."
        )
