# Include this file, and let a job extend .ranktrace-gate. docs/ci.md lists the variables.
build-ranktrace:
  stage: .pre
  image: rust:1-bookworm
  cache:
    key: ranktrace-$TRACER_COMMIT
    paths: [tracer/]
  script:
    - |
      if [ ! -x tracer/gate ]; then
        git clone "$TRACER_GIT" /tmp/source
        (cd /tmp/source && git checkout "$TRACER_COMMIT" && cargo build --release --locked)
        install -D -t tracer /tmp/source/target/release/ranktrace /tmp/source/target/release/libtrace.so
        install -t tracer /tmp/source/scripts/ci/gate
      fi
  artifacts:
    paths: [tracer/]

.ranktrace-gate:
  stage: test
  timeout: 30 minutes
  script:
    - PATH="$PWD/tracer:$PATH" tracer/gate gate
  artifacts:
    when: always
    paths: [gate/]
    reports:
      junit: gate/gate.xml
