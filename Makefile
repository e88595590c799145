# Each target creates the environment that it needs. PYTHON must be 3.11 or newer.
PYTHON ?= python3
NEWEST_PYTHON ?= python3.15
export DENO_NO_UPDATE_CHECK = 1

.PHONY: demo docs test test-core lint test-integrations test-newest test-lowest test-macos lint-macos environments clean

demo: .venv-demo/installed
	rm -rf tune_results/demo
	.venv-demo/bin/tune run examples/digits.yaml --set name=demo --set storage_path="$(CURDIR)/tune_results"
	.venv-demo/bin/python examples/digits.py tune_results/demo

# Builds the manual in site/. Any warning fails, such as one of a broken link.
docs: .venv/installed
	rm -rf site
	.venv/bin/sphinx-build --quiet --fail-on-warning --conf-dir docs/site . site
	cp site/README.html site/index.html

test: .venv/installed
	$(MAKE) --no-print-directory -j 2 lint test-core

# Tests start thousands of processes. Where Python may not write bytecode, each would compile tune again.
test-core: .venv/installed
	.venv/bin/python -m compileall -q tune tune/schedulers tune/search
	.venv/bin/python tests/in_parts.py

lint: .venv/installed
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/lint-imports
	.venv/bin/deno lint
	.venv/bin/deno fmt --check

test-integrations: .venv-integrations/installed
	.venv-integrations/bin/python -m compileall -q tune tune/schedulers tune/search
	.venv-integrations/bin/python tests/in_parts.py tests/integrations

# The tests that lean most on the interpreter, and on the newest numpy and scikit-learn. Ray has no release for it.
NEWEST_TESTS = tests/runner tests/space tests/storage tests/cli/test_command_output.py \
	tests/cli/test_command_trainable.py tests/cli/test_file_mistakes.py tests/cli/test_file_reading.py \
	tests/cli/test_importing.py tests/compat/test_compat_imports.py tests/compat/test_compat_launcher.py \
	tests/findings/test_baseline_runs.py tests/reliability/test_fingerprint.py \
	tests/reliability/test_resume_changes.py tests/running/test_analysis.py tests/running/test_bad_input.py \
	tests/running/test_checks.py tests/running/test_processes.py tests/running/test_run.py \
	tests/running/test_shipping.py tests/running/test_spec.py tests/running/test_what_reaches_a_trial.py \
	tests/running/test_what_the_script_sets.py tests/running/test_with_workers.py \
	tests/search/test_search_adapters.py tests/search/test_search_cv.py tests/search/test_search_models.py \
	tests/service/test_serve_command.py
test-newest: .venv-newest/installed
	.venv-newest/bin/python -m compileall -q tune tune/schedulers tune/search
	.venv-newest/bin/python tests/in_parts.py $(NEWEST_TESTS) -- -m "not ray"

# The tests that lean on each library. Its lowest version has wheels for Python 3.11 only.
LOWEST_TESTS = tests/space tests/cli/test_cli_commands.py tests/cli/test_file_mistakes.py \
	tests/cli/test_file_reading.py tests/cli/test_first_hour.py tests/cli/test_importing.py \
	tests/findings/test_watching.py tests/reliability/test_fingerprint.py tests/running/test_analysis.py \
	tests/running/test_tensorboard.py tests/search/test_search_adapters.py tests/search/test_search_models.py \
	tests/service/test_http_requests.py tests/storage/test_object_storage.py tests/storage/test_stored_versions.py
test-lowest: .venv-lowest/installed
	.venv-lowest/bin/python -m compileall -q tune tune/schedulers tune/search
	.venv-lowest/bin/python tests/in_parts.py $(LOWEST_TESTS)

# The tests of processes, signals, locks and terminals, on the path that tune takes on a Mac.
MACOS_TESTS = tests/macos tests/cli/test_command_trainable.py tests/cluster/test_executors_on_one_machine.py \
	tests/reliability/test_claims.py tests/reliability/test_faults.py tests/running/test_processes.py \
	tests/running/test_with_workers.py tests/service/test_serve_command.py tests/service/test_workers.py
test-macos: lint-macos
	.venv/bin/python -m compileall -q tune tune/schedulers tune/search
	.venv/bin/python tests/macos/run.py tests/in_parts.py $(MACOS_TESTS) -- -m "not linux"

lint-macos: .venv/installed
	.venv/bin/mypy --platform darwin --cache-dir .mypy_cache/darwin

environments: .venv-integrations/installed .venv/installed .venv-newest/installed .venv-lowest/installed

.venv-demo/installed: INSTALL = -e ".[demo]"
.venv/installed: INSTALL = -c constraints.txt -e ".[dev]"
.venv-integrations/installed: INSTALL = -e ".[dev]" -r tests/integrations/requirements.txt
# W&B's search package asks for numpy 1, and works with 2.
.venv-integrations/installed: ALONE = sweeps==0.3.0
.venv-newest/installed: INSTALL = -e . -r tests/versions/newest.txt
.venv-newest/installed: override PYTHON = $(NEWEST_PYTHON)
.venv-lowest/installed: INSTALL = -e . -r tests/versions/lowest.txt
.venv-newest/installed: tests/versions/newest.txt
.venv-lowest/installed: tests/versions/lowest.txt
.venv/installed: constraints.txt
.venv-integrations/installed: tests/integrations/requirements.txt

%/installed: pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "tune needs Python 3.11 or newer: make PYTHON=python3.11")'
	$(PYTHON) -m venv $*
	$*/bin/pip install --quiet $(INSTALL)
	$(if $(ALONE),$*/bin/pip install --quiet --no-deps $(ALONE))
	touch $@

clean:
	rm -rf site .venv .venv-* .mypy_cache .ruff_cache .pytest_cache .import_linter_cache
