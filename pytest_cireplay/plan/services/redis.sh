"$kind-server" --port "$port" --dir "$data" --logfile "$data/log" --save '' --daemonize yes
wait_for "$kind-cli" -p "$port" ping
