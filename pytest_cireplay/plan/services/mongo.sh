server="mongod --dbpath $data --port $port --logpath $data/log --nounixsocket --fork"
[ -n "${MONGO_INITDB_ROOT_USERNAME:-}" ] || { $server; exit; }
# Until it has a user, it lets localhost make one.
$server --auth
python - <<END
import os, pymongo
name, password = os.environ["MONGO_INITDB_ROOT_USERNAME"], os.environ["MONGO_INITDB_ROOT_PASSWORD"]
pymongo.MongoClient(port=$port).admin.command("createUser", name, pwd=password, roles=["root"])
END
