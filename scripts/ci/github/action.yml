name: ranktrace check
description: Traces a command, and fails if it has regressed against a baseline or against another command.
inputs:
  command:
    description: The command to trace, for the shell.
    required: true
  baseline:
    description: The baseline to check against.
    default: perf/baseline.json
  old-command:
    description: A command to compare with in turn. If it is given, no baseline is used.
    default: ""
  rules:
    description: A rules file.
    default: ""
  repeat:
    description: How often to run the command. With old-command it is the most, and is 20 unless given.
    default: ""
  strict:
    description: Whether an inconclusive verdict fails the job too.
    default: "false"
outputs:
  directory:
    description: Where the verdict is, as gate.md and gate.xml, and a new baseline.json if a baseline was used.
    value: ${{ steps.gate.outputs.directory }}
runs:
  using: composite
  steps:
    - id: source
      shell: bash
      run: |
        cd "$GITHUB_ACTION_PATH/../../.."
        sum=$(find Cargo.* preload src -type f -print0 | sort -z | xargs -0 cat | sha256sum | cut -c1-20)
        echo "key=ranktrace-${ImageOS:-linux}-$RUNNER_ARCH-$sum" >> "$GITHUB_OUTPUT"
    - id: cache
      uses: actions/cache@v5
      with:
        path: ~/.ranktrace
        key: ${{ steps.source.outputs.key }}
    - name: Build ranktrace
      if: steps.cache.outputs.cache-hit != 'true'
      shell: bash
      run: |
        cd "$GITHUB_ACTION_PATH/../../.."
        cargo build --release --locked
        install -D -t ~/.ranktrace target/release/ranktrace target/release/libtrace.so
    - name: Set up ranktrace
      shell: bash
      run: |
        echo ~/.ranktrace >> "$GITHUB_PATH"
        sudo -n sysctl kernel.perf_event_paranoid=2 || echo "Perf events stay as they are."
    - id: gate
      name: Check
      shell: bash
      env:
        GATE_COMMAND: ${{ inputs.command }}
        GATE_BASELINE: ${{ inputs.baseline }}
        GATE_OLD_COMMAND: ${{ inputs.old-command }}
        GATE_RULES: ${{ inputs.rules }}
        GATE_REPEAT: ${{ inputs.repeat }}
        GATE_STRICT: ${{ inputs.strict }}
      run: |
        directory=$(mktemp -d "$RUNNER_TEMP/ranktrace.XXXXXX")
        echo "directory=$directory" >> "$GITHUB_OUTPUT"
        status=0
        "$GITHUB_ACTION_PATH/../gate" "$directory" || status=$?
        if [ -f "$directory/gate.md" ]; then cat "$directory/gate.md" >> "$GITHUB_STEP_SUMMARY"; fi
        exit "$status"
