[ "$#" -gt 0 ] || { echo "tally: mean needs a number" >&2; exit 2; }
echo "$(($(sh tally sum "$@") / $#))"
