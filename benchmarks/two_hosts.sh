#!/bin/sh
# Runs a command of Lionet on two network namespaces that are joined at 1 Gbit/s, and prints what crossed the link.
# It needs root, iproute2 and the mpi extra's MPICH.
#
#     benchmarks/two_hosts.sh bench resnet50 --threads 1
set -eu
space=lionet-$$
folder=$(mktemp -d)
trap 'ip netns del "$space-1"; ip netns del "$space-2"; rm -r "$folder"' EXIT
trap 'exit 130' INT TERM

for i in 1 2; do
    ip netns add "$space-$i"
    ip -n "$space-$i" link set lo up
done
ip link add e0 netns "$space-1" type veth peer name e0 netns "$space-2"
for i in 1 2; do
    ip -n "$space-$i" addr add "10.77.0.$i/24" dev e0
    ip -n "$space-$i" link set e0 up
    tc -n "$space-$i" qdisc add dev e0 root tbf rate 1gbit burst 1mb latency 50ms
done
for i in 1 2; do  # the kernel may take a second to report a link as up, and MPI passes over one that is not
    until ip -n "$space-$i" link show e0 | grep -q "state UP"; do sleep 0.1; done
done

# In the place of ssh: skip the options, and run the command in the namespace that the address names.
cat >"$folder/rsh" <<END
#!/bin/sh
while [ "\${1#-}" != "\$1" ]; do shift; done
name=$space-\${1##*.}
shift
exec ip netns exec "\$name" unshare --uts sh -c "hostname \$name; \$*"
END
chmod +x "$folder/rsh"

export LIONET_MPIEXEC="mpiexec -launcher rsh -launcher-exec $folder/rsh -localhost 10.77.0.1"
export UCX_TLS=tcp,self UCX_NET_DEVICES=e0  # or MPI would find the memory that the namespaces share
export LIONET_THREADS="${LIONET_THREADS:-1}"  # since the two hosts have the same cores
command=$1
shift
ip netns exec "$space-1" python -m lionet "$command" --hosts 10.77.0.1,10.77.0.2 "$@"
for i in 1 2; do
    echo "host $i sent $(ip netns exec "$space-$i" cat /sys/class/net/e0/statistics/tx_bytes) bytes over the link"
done
