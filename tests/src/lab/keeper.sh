# shellcheck shell=sh
# Starts a lab's daemons, and ends the lab when standard input closes, as it does however the test ends.
#
# $1 is the lab's folder. Each line of input is a command to start, and is answered with its process id.
# Our parent is `tini -s`, which adopts whatever detaches itself: guests, swtpm, dnsmasq, virtlogd.

trap '' PIPE
echo $$
while read -r command; do
    (
        trap - PIPE
        eval "exec $command" </dev/null >>"$1/libvirtd.log" 2>&1 &
        echo $!
    )
done

# The lab's processes are tini's children, and the test's commands, which joined our process group. Ending one hands
# its children to tini, hence the loop. The listing goes to a file since a pipeline would list itself.
for _ in $(seq 200); do
    pgrep --parent $PPID >"$1/pids"
    pgrep --pgroup $$ --runstates D,R,S,T,t >>"$1/pids"
    found=
    while read -r pid; do
        [ "$pid" = $$ ] || { found=yes && kill -KILL "$pid" 2>/dev/null; }
    done <"$1/pids"
    [ "$found" ] || break
    sleep 0.05
done

chmod -R u+rwX "$1"
rm -rf --one-file-system "$1"
