#!/bin/sh
# Gradient descent on (x - 3)^2, as a plain shell script. shell_script.yaml tunes it.
#
#     sh shell_script.sh LEARNING_RATE MOMENTUM
set -eu
lr=$1 momentum=$2
epoch=0 x=0 velocity=0

# tune sets TUNE_RESTORE_DIR when the trial continues from a checkpoint.
if [ -n "${TUNE_RESTORE_DIR:-}" ]; then
    read -r epoch x velocity < "$TUNE_RESTORE_DIR/state"
fi

while [ "$epoch" -lt 27 ]; do
    epoch=$((epoch + 1))
    read -r x velocity loss <<END
$(awk -v x="$x" -v v="$velocity" -v lr="$lr" -v m="$momentum" \
    'BEGIN { v = m * v - lr * 2 * (x - 3); x += v; printf "%.17g %.17g %g", x, v, (x - 3) ^ 2 }')
END
    # Each checkpoint gets a new folder, which is named before the result that it belongs to.
    if [ -n "${TUNE_CHECKPOINT_DIR:-}" ]; then
        mkdir "$TUNE_CHECKPOINT_DIR/$epoch"
        echo "$epoch $x $velocity" > "$TUNE_CHECKPOINT_DIR/$epoch/state"
        echo "tune_checkpoint=$epoch"
    fi
    echo "epoch=$epoch loss=$loss"
done
