user=${POSTGRES_USER:-postgres}
method=${POSTGRES_HOST_AUTH_METHOD:-md5}
[ -n "${POSTGRES_PASSWORD:-}" ] || method=trust
echo "${POSTGRES_PASSWORD:-unused}" > "$data/password"
initdb -D "$data/db" -U "$user" --pwfile "$data/password" -E UTF8 --no-sync --auth-local trust --auth-host "$method" \
  ${POSTGRES_INITDB_ARGS:-}
pg_ctl -D "$data/db" -w -l "$data/log" -o "-p $port -k $data -c fsync=off" start
database=${POSTGRES_DB:-$user}
[ "$database" = postgres ] || createdb -h "$data" -p "$port" -U "$user" "$database"
