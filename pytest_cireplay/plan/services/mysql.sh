server="mysqld --no-defaults --datadir=$data/db --log-error=$data/log"
$server --initialize-insecure
$server --port="$port" --socket="$data/socket" --mysqlx=OFF --daemonize
# Quotes a value for SQL.
quoted() { printf "'%s'" "$(printf %s "$1" | sed "s/['\\\\]/\\\\&/g")"; }
root=$(quoted "${MYSQL_ROOT_PASSWORD:-${MARIADB_ROOT_PASSWORD:-}}")
database=${MYSQL_DATABASE:-${MARIADB_DATABASE:-}}
user=${MYSQL_USER:-${MARIADB_USER:-}}
{
  echo "CREATE USER 'root'@'%' IDENTIFIED BY $root; GRANT ALL ON *.* TO 'root'@'%' WITH GRANT OPTION;"
  [ -z "$database" ] || echo "CREATE DATABASE \`$database\`;"
  [ -z "$user" ] || echo "CREATE USER $(quoted "$user") IDENTIFIED BY $(quoted "${MYSQL_PASSWORD:-${MARIADB_PASSWORD:-}}");"
  [ -z "$user" ] || [ -z "$database" ] || echo "GRANT ALL ON \`$database\`.* TO $(quoted "$user");"
  echo "ALTER USER 'root'@'localhost' IDENTIFIED BY $root;"
} | mysql --no-defaults --socket="$data/socket" -u root
