"""The writing system of each character."""

from __future__ import annotations

import sys

import numpy as np

from rillet._src.core import extras
from rillet._src.core.elementwise import same_shape
from rillet._src.core.op import kernel
from rillet._src.core.specs import Array

# ISO 15924 names, at the positions by which ICU numbers them. No character has a script that is left out.
_SCRIPTS = """
Zyyy Zinh Arab Armn Beng Bopo Cher Copt Cyrl Dsrt Deva Ethi Geor Goth Grek Gujr Guru Hani Hang Hebr Hira Knda Kana Khmr
Laoo Latn Mlym Mong Mymr Ogam Ital Orya Runr Sinh Syrc Taml Telu Thaa Thai Tibt Cans Yiii Tglg Hano Buhd Tagb Brai Cprt
Limb Linb Osma Shaw Tale Ugar - Bugi Glag Khar Sylo Talu Tfng Xpeo Bali Batk - Brah Cham - - - - Egyp - - - Hmng Hung -
Java Kali - - Lepc Lina Mand - Mero Nkoo Orkh Perm Phag Phnx Plrd - - - - - - Vaii - Xsux - Zzzz Cari - Lana Lyci Lydi
Olck Rjng Saur Sgnw Sund - Mtei Armi Avst Cakm - Kthi Mani Phli Phlp - Prti Samr Tavt - - Bamu Lisu - Sarb Bass Dupl
Elba Gran - - Mend Merc Narb Nbat Palm Sind Wara - - Mroo Nshu Shrd Sora Takr Tang - Hluw Khoj Tirh Aghb Mahj Ahom Hatr
Modi Mult Pauc Sidd Adlm Bhks Marc Newa Osge - - - Gonm Soyo Zanb Dogr Gong Maka Medf Rohg Sogd Sogo Elym Hmnp Nand
Wcho Chrs Diak Kits Yezi Cpmn Ougr Tnsa Toto Vith Kawi Nagm - Gara Gukh Krai Onao Sunu Todr Tutg
"""
_NUMBERS = {name: number for number, name in enumerate(_SCRIPTS.split())}


@kernel("UnicodeScript", "int32 -> int32", shape=same_shape, differentiable=False)
def script(input: Array) -> Array:
    """ICU's number for the script of each code point, or -1 for what is no code point."""
    name_of = extras.require("fontTools.unicodedata").script
    points, positions = np.unique(input, return_inverse=True)
    unknown = _NUMBERS["Zzzz"]
    numbers = [_NUMBERS.get(name_of(chr(x)), unknown) if 0 <= x <= sys.maxunicode else -1 for x in points.tolist()]
    return np.array(numbers, np.int32)[positions].reshape(input.shape)
