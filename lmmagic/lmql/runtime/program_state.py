from lmmagic.runtime.context import ProgramContext as ProgramState

__all__ = ["ProgramState"]
