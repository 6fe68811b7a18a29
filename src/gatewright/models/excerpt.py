"""Cuts one class out of a script, with all that it needs."""

import ast


def needed_for(name: str, text: str) -> str:
    """The top-level definitions that `name` rests on. The rest of a script must be neither shared nor run."""
    statements = ast.parse(text).body
    wanted, kept = {name, "*", "annotations"}, set()
    while found := [node for node in statements if node not in kept and _defines(node) & wanted]:
        kept.update(found)
        wanted |= {part.id for node in found for part in ast.walk(node) if isinstance(part, ast.Name)}
    if not any(name in _defines(node) for node in kept):
        return ""
    return "\n\n".join(ast.unparse(node) for node in statements if node in kept) + "\n"


def _defines(node: ast.stmt) -> set[str]:
    if isinstance(node, ast.Import | ast.ImportFrom):
        return {(alias.asname or alias.name).partition(".")[0] for alias in node.names}
    if isinstance(node, ast.ClassDef | ast.FunctionDef):
        return {node.name}
    if isinstance(node, ast.Assign | ast.AnnAssign):
        return {n.id for n in ast.walk(node) if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)}
    return set()
