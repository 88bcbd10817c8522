"""Operations that a target lacks, as expressions in simpler ones.

Formulas have no tables, and no branches but `Rarely`, so they serve vectors as they do scalars. One that
mentions a node twice has it computed once. They hold whether or not the target has an instruction for `MultiplyAdd`.
"""
