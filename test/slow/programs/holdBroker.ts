import { startNode } from "../../../scripts/rabbitmq/launch.ts"

const node = await startNode()
const epmdPort = await node.admin.evaluate(`list_to_integer(os:getenv("ERL_EPMD_PORT"))`)
console.log(JSON.stringify({ ports: [node.port, epmdPort], controlSocket: node.controlSocket }))
