"""Texture and surface instructions, lowered to plain PTX, so that the interpreter and the engine run and check them.

The code is written for the formats and modes of the objects that a launch is given. Their addresses and sizes come
in an extra parameter, so another object of the same sort needs no new code.

samplers   what the code depends on, and what that parameter holds
writer     writes the instructions
texels     from coordinates to texels and their weights
channels   from those to values
surfaces   reads and writes of bytes
dispatch   finds each instruction's object, and checks that it suits
"""

from .dispatch import NO_OBJECT, with_objects
from .samplers import END, RECORD, Binding, Fault, Sampler, TexelFormat
from .writer import ObjectCheck, TextureUnitStep
