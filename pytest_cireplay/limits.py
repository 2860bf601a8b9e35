"""Defines the size limits for sources. Each is far above normal inputs."""

LOG_BYTES = 8 * 2**30  # one log, unpacked
LINE_CHARACTERS = 2**20  # the rest of a longer log line is ignored
LOG_KEPT_CHARACTERS = 48 * 2**20  # of steps, inputs and failures, over all the jobs of one source
LOG_FAILED_TESTS = 10_000  # of one job; later ones are ignored
LOG_PACKAGES = 5_000  # of one environment; later ones are ignored
ARCHIVE_BYTES = 8 * 2**30  # all members, unpacked
ARCHIVE_RATIO = 200  # unpacked to packed; logs pack 5 to 30 times
ARCHIVE_BYTES_AT_ANY_RATIO = 2**30
ARCHIVE_MEMBERS = 50_000
ARCHIVE_NESTING = 3
SCRIPT_CHARACTERS = 2**15  # a longer one is not parsed, which can take quadratic time
DOCUMENT_BYTES = 4 * 2**20  # a matrix, a workflow, Dr. CI's JSON or a run page
NESTING = 64  # of JSON, YAML and expressions
YAML_NODES = 200_000  # with every alias expanded; each 64 characters of a string count as one more
JSON_NODES = 1_000_000
MATRIX_VALUES = 1_000_000  # of all cells, and of every include and exclude entry tried on each
CELLS = 4096  # of one matrix, counted before it is expanded
GITHUB_CELLS = 256  # what GitHub itself runs
WORKFLOW_JOBS = 16_384  # of one workflow, with every matrix and called workflow expanded
WORKFLOW_STEPS = 500_000  # of all those jobs, with their local actions
