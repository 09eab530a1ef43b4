# shellcheck shell=bash disable=SC2016,SC2034,SC2154 # scripts/checks/harm-sweep shares these variables; quoted code is not ours to expand.
# The programs of scripts/checks/harm-sweep, which sources this file.
#
# `case_NAME` runs in an empty directory. It must print a result that is the same in every run, and fail if its program
# does. It starts the program by `subject`, or else after "${in_time[@]}", which ends a hang, and "${limited[@]}", which
# sets the limit and preloads the library. `prepare_NAME`, if there is one, runs once and untraced, in $work.

sources=$root/scripts/checks/harm-programs
all_cases=()
quick_cases=(fortran numpy redis shell pigz)
declare -A packages
# The recorder starts with a process's first thread or MPI call, so these leave no trace.
declare -A starts_no_thread=([shell]=1 [compiler]=1)
# This one does without its threads when it is short of memory.
declare -A threads_are_optional=([sort]=1)
# Go ends a process by a raw system call, which no hook sees, and only `ranktrace run` learns its exit status. Its trace
# must open, but does not say "finished".
declare -A exits_unseen=([fzf]=1)

# add_case NAME PACKAGE...
add_case() {
  all_cases+=("$1")
  packages[$1]=${*:2}
}

subject() {
  "${in_time[@]}" "${limited[@]}" "$@"
}

# 300,000 lines, which is enough for sort to start threads.
prepare_inputs() {
  seq 300000 | awk '{ print ($1 * 7919) % 100003 "," $1 }' >"$work/numbers"
}

add_case fortran gfortran
prepare_fortran() {
  gfortran -O2 -fopenmp -o jacobi "$sources/jacobi.f90"
}
case_fortran() {
  OMP_NUM_THREADS=4 OMP_WAIT_POLICY=passive subject "$work/jacobi"
}

add_case numpy python3-numpy
case_numpy() {
  subject python3 "$sources/spectra.py"
}

add_case java default-jdk-headless
prepare_java() {
  javac -d . "$sources/Bank.java"
}
# With a fixed heap: the JVM would size it by the limit.
case_java() {
  subject java -Xmx64m -XX:+UseG1GC -XX:-UsePerfData -cp "$work" Bank
}

# The package redis-server would start a service. All it adds to redis-tools is this link.
add_case redis redis-tools
prepare_redis() {
  ln -sf /usr/bin/redis-check-rdb redis-server
}
case_redis() {
  local port server background_threads=yes
  # jemalloc starts those at any moment or not at all, each with a stack of 8 MiB, so bisection would not find the need.
  [[ ${limited[*]} != *--as=* ]] || background_threads=no
  port=$(python3 -c 'import socket; print(socket.create_server(("127.0.0.1", 0)).getsockname()[1])')
  "${in_time[@]}" "${limited[@]}" "$work/redis-server" --bind 127.0.0.1 --port "$port" --logfile log --save '' \
    --appendonly yes --enable-debug-command local --jemalloc-bg-thread "$background_threads" &
  server=$!
  # Only once our server has the port do we connect to it.
  until grep -qs 'Ready to accept connections' log; do
    kill -0 "$server" 2>/dev/null || return
    sleep 0.02
  done
  # The server frees the large set in one of its threads, and forks to save.
  "${in_time[@]}" redis-cli -h 127.0.0.1 -p "$port" <<'END'
DEBUG POPULATE 20000
EVAL "for n = 1, 5000 do redis.call('SADD', 'set', 'member' .. n) end return redis.call('SCARD', 'set')" 0
UNLINK set
BGSAVE
DEBUG DIGEST
SHUTDOWN NOSAVE
END
  wait "$server"
}

add_case sqlite sqlite3
case_sqlite() {
  subject sqlite3 -bail -csv data.db 'PRAGMA threads = 3' 'PRAGMA cache_size = 50' 'CREATE TABLE t(a INT, b INT)' \
    ".import $work/numbers t" 'CREATE INDEX i ON t(a)' 'SELECT count(DISTINCT a), sum(b) FROM t'
}

add_case compiler gcc libc6-dev
case_compiler() {
  subject gcc -O2 -pthread -o program "$root/scripts/programs/imbalance_threads.c" && cksum program
}

add_case linker g++ binutils
case_linker() {
  subject ld.gold --threads --thread-count 4 -r -o all.o --whole-archive "$(g++ -print-file-name=libsupc++.a)" &&
    cksum all.o
}

add_case shell bash
case_shell() {
  subject bash "$sources/jobs.sh"
}

add_case pigz pigz
case_pigz() {
  subject pigz -p 4 -n <"$work/numbers" | cksum
}

add_case xz xz-utils
case_xz() {
  subject xz -1 -T 4 --block-size 256KiB <"$work/numbers" | cksum
}

add_case sort coreutils
case_sort() {
  subject sort --parallel 4 -S 64M "$work/numbers" | cksum
}

add_case git git
prepare_git() {
  git init -q repository
  split -l 3000 numbers repository/
  git -C repository add .
}
case_git() {
  subject git -C "$work/repository" grep --threads 4 --cached -c '^77'
}

add_case perl perl
case_perl() {
  subject perl -Mthreads -MThread::Queue -e '
    my $queue = Thread::Queue->new;
    my @workers = map { threads->create(sub { my $sum = 0; $sum += $_ while defined($_ = $queue->dequeue); $sum }) } 1 .. 4;
    $queue->enqueue(1 .. 5000);
    $queue->end;
    my $total = 0;
    $total += $_->join for @workers;
    print "$total\n"'
}

add_case ruby ruby
case_ruby() {
  subject ruby -e '
    lock, total = Mutex.new, 0
    4.times.map { Thread.new { Enumerator.produce(1, &:succ).then { |n| 5000.times { lock.synchronize { total += n.next } } } } }.each(&:join)
    Process.wait(fork { exit 7 })
    puts total, $?.exitstatus'
}

add_case node nodejs
case_node() {
  subject node -e '
    const { Worker } = require("worker_threads");
    new Worker("require(`worker_threads`).parentPort.postMessage(6 * 7)", { eval: true }).on("message", (answer) =>
      require("crypto").pbkdf2(`${answer}`, "salt", 5000, 16, "sha256", (_, key) => console.log(key.toString("hex"))));'
}

# Its garbage collector stops the threads by signals.
add_case guile guile-3.0
# With `apply` in place of `fold`, Guile itself crashes in about one run of seventy.
case_guile() {
  subject guile --no-auto-compile -c '
    (use-modules (ice-9 threads) (srfi srfi-1))
    (define (start n) (call-with-new-thread (lambda () (gc) (fold + 0 (iota (* n 20000))))))
    (display (map join-thread (map start (iota 4 1))))'
}

# Rust's threads, with their signal stacks.
add_case ripgrep ripgrep
prepare_ripgrep() {
  mkdir -p parts
  split -l 3000 numbers parts/
}
case_ripgrep() {
  subject rg -j 4 -c '^77' "$work/parts" | sort
}

# Go's runtime, which starts its threads through cgo.
add_case fzf fzf
case_fzf() {
  subject fzf --filter 7777 <"$work/numbers" | sort | cksum
}

add_case graphicsmagick graphicsmagick
case_graphicsmagick() {
  OMP_NUM_THREADS=4 OMP_WAIT_POLICY=passive subject gm convert -size 600x600 gradient:red-blue -swirl 90 -blur 0x2 ppm:- |
    cksum
}

# The limits are the ranks', not the launcher's. The other lines that LAMMPS prints have times.
add_case lammps lammps openmpi-bin
case_lammps() {
  OMP_NUM_THREADS=1 "${in_time[@]}" mpirun.openmpi -n 2 --bind-to none --mca btl self,vader --mca mtl ^ofi,psm,psm2 \
    --mca oob_tcp_if_include lo --mca mpi_yield_when_idle 1 \
    "${limited[@]}" lmp -log none -in "$sources/melt.lammps" | grep '^energy'
}
