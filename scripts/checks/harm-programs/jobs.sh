# shellcheck shell=bash
# Uses pipes, subshells, background jobs, signals and descriptors of its own choice, and prints what became of each.
set -eu

trap 'echo "caught USR1"' USR1
trap 'echo leaving' EXIT
kill -USR1 $$

exec 3>three 4>four
seq 1000 | tee /dev/fd/3 | tac | sed -n 1,2p >&4
exec 3>&- 4>&-
cksum three four

yes | head -n 1
echo "a closed pipe: ${PIPESTATUS[*]}"

(exit 3) &
wait $! || echo "a subshell: $?"
sh -c 'kill -TERM $$' &
wait $! 2>/dev/null || echo "a signal: $?"
./missing 2>/dev/null || echo "a missing program: $?"

diff <(seq 3) <(seq 2 4) || echo "diff: $?"
echo "descriptors: $(sh -c 'cd /proc/$$/fd && echo *')"
ls
