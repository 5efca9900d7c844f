# Runs one rank of a program, and leaves word if it is told to stop: it may then save its work and exit with 0.
# Usage: bash rank.sh FILE PROGRAM [ARGUMENT ...]
#
# The rank must get one TERM. Some launchers signal every process, and others only this one. The witness, which is
# a child like the rank and does nothing, shows which it was.

told_to_stop=$1
shift

trap 'heard=yes; : >"$told_to_stop"' TERM
# Other signals are for the program to judge, and must not end this script before it.
trap : INT HUP USR1 USR2

(trap '' INT HUP USR1 USR2; exec tail --pid=$$ -f /dev/null) >/dev/null 2>&1 &
witness=$!
(trap - INT QUIT; exec "$@") <&0 &
rank=$!

while :; do
    wait "$rank"
    status=$?
    kill -0 "$rank" 2>/dev/null || break
    if [ -n "$heard" ] && [ -z "$passed_on" ]; then
        passed_on=yes
        sleep 0.2
        kill -0 "$witness" 2>/dev/null && kill -TERM "$rank"
    fi
done
if [ -n "$heard" ]; then
    wait "$rank" # the first wait may have been cut short by the signal
    status=$?
fi
exec 2>/dev/null # or bash would tell the step's log that the witness was killed
kill -KILL "$witness"
wait "$witness"
exit "$status"
