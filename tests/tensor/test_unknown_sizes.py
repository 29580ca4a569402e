"""The tensor functions' rows again, in Programs that leave the first size of each input unknown."""

import bad_calls
import pytest
from op_table import Trial, assert_close, on_reference, single_precision

FILES = ("shapes", "indexing", "reductions", "linalg", "fourier")
# That size decides how many results or steps there are, or whether a right side is vectors or a matrix.
NEED_THE_SIZE = (
    "shapes.combinations shapes.unbind shapes.split.2 linalg.householder_product linalg.ormqr linalg.solve.2"
)
ROWS = {
    label: row
    for label, row in bad_calls.all_rows().items()
    if label.split(".")[0] in FILES and label not in NEED_THE_SIZE.split()
}


@pytest.mark.parametrize("label", ROWS)
def test_a_program_with_an_unknown_batch_size(label):
    trial = Trial(ROWS[label].but(batched=True), single_precision).prepare()
    assert_close(trial.run_as_program(), trial.run(on_reference()), trial.row.tolerance, "against eager")
