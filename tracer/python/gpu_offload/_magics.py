"""`%%gpu_measure` and `%%gpu_offload`."""

from __future__ import annotations

import ast
import contextlib
from typing import Any

from IPython.core.error import UsageError
from IPython.core.magic import Magics, cell_magic, magics_class
from IPython.core.magic_arguments import argument, magic_arguments, parse_argstring
from IPython.display import display

from . import Error, Measurement, Offloading, measure, offload

_LEVEL = "from 1 (only sure, large wins) to 10 (borderline calls too)"


@magics_class
class GpuMagics(Magics):
    """The magics of `%load_ext gpu_offload`."""

    shell: Any

    @magic_arguments()
    @argument("--gpu", help="a built-in profile, or a profile's file")
    @argument("--level", type=int, default=5, help=_LEVEL)
    @argument("--min-speedup", type=float, help="the speed-up below which a gain is marginal")
    @cell_magic
    def gpu_measure(self, line: str, cell: str) -> Any:
        """Run the cell on the CPU, and show what a GPU would gain and where the time went."""
        __tracebackhide__ = True
        options = parse_argstring(self.gpu_measure, line)
        gpu = options.gpu and options.gpu.strip("'\"")
        return self._run(
            cell, measure, gpu=gpu, level=options.level, min_speedup=options.min_speedup
        )

    @magic_arguments()
    @argument("--level", type=int, default=5, help=_LEVEL)
    @argument("--force", action="store_true", help="offload every call that can be")
    @cell_magic
    def gpu_offload(self, line: str, cell: str) -> Any:
        """Run the cell's calls on the GPU where that pays, and say what went where and why."""
        __tracebackhide__ = True
        return self._run(cell, offload, **vars(parse_argstring(self.gpu_offload, line)))

    def _run(self, cell: str, make_block: Any, **options: Any) -> Any:
        """Run a cell in the user's namespace, and give its value. Its exceptions are the cell's."""
        __tracebackhide__ = True
        statements, value, is_silenced = self._compile(cell)
        with contextlib.ExitStack() as stack:
            try:
                block: Measurement | Offloading = make_block(**options)
                block._is_displayed = True
                block.__enter__()
            except Error as problem:
                raise UsageError(str(problem)) from None
            # What ran before an error or an interrupt is shown too.
            stack.callback(display, block)
            stack.push(block)
            namespaces = self.shell.user_global_ns, self.shell.user_ns
            exec(statements, *namespaces)
            result = value and eval(value, *namespaces)
        return None if is_silenced else result

    def _compile(self, cell: str) -> tuple[Any, Any, bool]:
        """The code of a cell's statements, that of a final expression, and whether `;` ends it."""
        __tracebackhide__ = True
        # Lines are numbered as the notebook shows them. IPython drops leading blank ones.
        skipped = 1 + cell[: len(cell) - len(cell.lstrip())].count("\n")
        source = "\n" * skipped + self.shell.transform_cell(cell)
        compiler = self.shell.compile
        name = compiler.cache(source, self.shell.displayhook.prompt_count)
        tree = self.shell.transform_ast(compiler.ast_parse(source, filename=name))
        if not (tree.body and isinstance(tree.body[-1], ast.Expr)):
            return compiler(tree, name, "exec"), None, True
        last = tree.body.pop()
        rest = source.split("\n")[last.end_lineno - 1].encode()[last.end_col_offset :]
        value = compiler(ast.Expression(last.value), name, "eval")
        return compiler(tree, name, "exec"), value, rest.lstrip().startswith(b";")
