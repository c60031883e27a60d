"""The CUDA C++ files of notebooks/kernels, as text."""

from gpusim.compile import HEADER_FOLDERS

from ..core import KERNELS

LIBRARY = "gpulab.matmul"  # its launches and cuBLAS calls bear this name, so that a check can tell them
HEADER_FOLDERS.append(KERNELS)


class Source(str):
    def _repr_markdown_(self) -> str:
        return f"```cpp\n{self}```"

    def _repr_html_(self) -> str:
        """With the line numbers that findings and estimates cite."""
        from pygments import highlight
        from pygments.formatters import HtmlFormatter
        from pygments.lexers import CudaLexer

        formatter = HtmlFormatter(linenos="inline", noclasses=True, prestyles="color: #222; background: #f8f8f8")
        return str(highlight(self, CudaLexer(stripnl=False), formatter))


def text_of(name: str) -> Source:
    """A header is named with its suffix, and a kernel's file without."""
    return Source((KERNELS / (name if "." in name else f"{name}.cu")).read_text(encoding="utf-8"))
