# How test_manual.py treats the commands of README.md and docs/. A page whose commands are plain `cairn` or
# `curl` needs nothing here. terminal.py lists the models, files and addresses that every page finds.

# A command is run if its program is one of these, unless `not_run` lists it. Any other must be listed there.
programs: [cairn, build/cairn, curl, export, cc, helm, build/tests/count_launches]

# A pattern that a command begins with, and why it is not run. Its flags, targets and files are still checked.
not_run:
  make( WERROR=\w+| MPI=\w+)*$|make (test|lint|format|clean)\b: CI runs these targets, or they change the checkout
  make run\b: it would build again; tests/scripts tests the target
  make (bench|fuzz|soak)\b|build/venv/bin/python bench/: a long run
  make (install|uninstall|deb|archive)\b|cc .*pkg-config --cflags|\./ask |cmake .*ask-build|ask-build/: >-
    it makes or needs an installed copy; tests/e2e/packages does that
  tar -xf cairn-|cairn-[\d.]+-linux-: it needs the archive; tests/e2e/packages makes and runs that
  (apt|apt-get|dnf|install|systemctl|systemd-sysusers) |export PATH=.*openmpi: it changes the system, or needs another
  cmake --build build|scripts/build |ctest |build/tests/check_kernels|build/venv/bin/python -m pytest: >-
    CI builds and tests in these ways
  build/venv/bin/python tests/e2e/record_compat\.py: it changes the checkout; test_compat.py takes the same surveys
  build/fuzz/: it needs the build that `make fuzz` makes
  python3 -m venv |build/oracle/: it needs torch, which the tests do without
  source /usr/local/Ascend/: it needs Huawei's toolkit
  mpirun |sbatch |scancel |kubectl : it needs a cluster
  docker : it needs a container daemon
  claude$: another maker's program; test_agents.py sends its kinds of request
  cairn plan k31 : test_plan.py holds this page to what these commands print

# Texts that are replaced in each command before it runs, where they begin a word. A page's own come first.
stand_ins:
  /models/k31: models/k31
  "cairn run ": "cairn run --threads 1 --max-tokens 4 " # random weights write on and on
  "cairn serve ": "cairn serve --threads 1 --max-context 512 "
  "curl ": "curl --fail --silent --show-error "
  "helm install ": "helm template "

# For each page:
#   model      the fixture that stands in for every model (default: tiny_k31)
#   saved      a file for the page's first JSON block
#   before     commands that provide what the page takes for granted
#   after      commands that show that it worked
#   stand_ins  as above
pages:
  docs/ascend.md:
    stand_ins: {"count_launches /models/k31 32 1 1 32": "count_launches /models/k31 2 1 1 2"}
  docs/downloads.md:
    before:
      - PYTHONPATH=tests/e2e $PYTHON -m manual.hub MODEL &
      - export HF_ENDPOINT=http://127.0.0.1:8070
    stand_ins: {HuggingFaceTB/SmolLM2-135M-Instruct: acme/tiny, OWNER/NAME: acme/tiny, /data/hf: data/hf}
    after: [test -s smol/config.json]
  docs/gateway.md:
    before: [cairn serve MODEL --host 0.0.0.0 --allow-no-key &]
    after: [curl http://127.0.0.1:8000/v1/models]
  docs/handover.md:
    stand_ins: {--tp 8 --cp 8: "", --dp 4 --ep 4: "", "//a:": "//10.0.0.2:", "//b:": "//10.0.0.3:"}
  docs/plan.md:
    stand_ins: {--tp 32 --ep 32: --tp 2 --ep 2}
  docs/profile.md:
    before: [cairn serve MODEL &]
    stand_ins: {--depth 100000: --depth 1000, seconds=30: seconds=1}
    after: [grep traceEvents steps.json]
  docs/rollouts.md:
    before:
      - cairn serve MODEL --host 10.0.0.2 --allow-no-key &
      - cairn serve MODEL --host 10.0.0.3 --allow-no-key &
    stand_ins:
      /var/lib/cairn: state
      # It would wait for traffic.
      --wait: --wait --move-after 0 & until cairn rollout promote || ! kill -0 $!; do sleep 0.3; done; wait $!
  docs/scaling.md:
    saved: gateway.json
    stand_ins: {8G: 512M}
    after: [curl --retry 200 --retry-delay 1 http://127.0.0.1:8080/ready]
  docs/text.md:
    model: smollm2
  docs/verify.md:
    before: [cairn serve MODEL --host 0.0.0.0 --allow-no-key --max-context 300 &]
    stand_ins: {"//trusted:": "//10.0.0.2:", "//new:": "//10.0.0.3:"}
