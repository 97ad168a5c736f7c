// npm run bench -- [scenario ids] [--runs 5] [--peers amqplib,rascal] [--profile <directory>]
import { availableParallelism, cpus } from "node:os"
import { join } from "node:path"
import { parseArgs } from "node:util"
import { currentVersion, findRabbitMQ } from "../rabbitmq/find.ts"
import { startNode } from "../rabbitmq/launch.ts"
import type { RabbitNode } from "../rabbitmq/node.ts"
import { run } from "../system/process.ts"
import { type Contender, type Entrant, entrantsOf, type Reply, startContender } from "./contenders.ts"
import { type Scenario, scenarios } from "./scenarios.ts"
import { details, header, type Result, rows } from "./table.ts"
import { stage, trial } from "./trial.ts"

const { positionals, values } = parseArgs({
  allowPositionals: true,
  options: { runs: { type: "string", default: "5" }, peers: { type: "string" }, profile: { type: "string" } }
})
const runs = Number(values.runs)
const unknown = positionals.filter((id) => !scenarios.some((scenario) => scenario.id === id))
if (unknown.length > 0 || !Number.isInteger(runs) || runs < 1) {
  console.error(`Give a whole number of runs, and any of: ${scenarios.map(({ id }) => id).join(", ")}`)
  process.exit(2)
}

const start = (entrant: Entrant): Promise<Contender> =>
  startContender(entrant, values.profile && entrant.variant ? ["--cpu-prof", "--cpu-prof-dir", values.profile] : [])

const measure = async (node: RabbitNode, scenario: Scenario): Promise<Array<Result>> => {
  const entrants = entrantsOf(scenario).filter(
    ({ name, variant }) => variant ?? values.peers?.split(",").includes(name) ?? true
  )
  // A worker runs for days, so rates are those of a warm process. What a restart would hide gets a new one each time.
  const fresh = ["reconnect", "memory", "import"].includes(scenario.kind)
  const backlog = scenario.kind === "memory" ? stage(node, scenario) : undefined
  const warm = new Map<Entrant, Contender>()
  const results = entrants.map((entrant) => ({ entrant, replies: [] as Array<Reply> }))
  for (let round = fresh ? 1 : 1 - scenario.warmUps; round <= runs; round++) {
    // Each round starts with another contender, so none always follows the same one.
    const first = Math.abs(round) % results.length
    for (const { entrant, replies } of [...results.slice(first), ...results.slice(0, first)]) {
      const contender = warm.get(entrant) ?? (await start(entrant))
      const reply = await trial(node, scenario, contender, backlog)
      if (fresh) contender.end()
      else warm.set(entrant, contender)
      if (round > 0) replies.push(reply)
    }
  }
  for (const contender of warm.values()) contender.end()
  await backlog?.remove()
  return results
}

await run("npm", ["ci", "--ignore-scripts"], { cwd: join(import.meta.dirname, "peers") })
const node = await startNode({ installation: await findRabbitMQ(currentVersion) })
try {
  const table = [header]
  for (const scenario of scenarios.filter(({ id }) => positionals.length === 0 || positionals.includes(id))) {
    const began = performance.now()
    const results = await measure(node, scenario)
    console.error(
      [`${scenario.id} (${Math.round((performance.now() - began) / 1000)} s)`, ...details(scenario, results)].join("\n")
    )
    table.push(...rows(scenario, results))
  }
  const machine = `${availableParallelism()} cores (${cpus()[0]?.model}), Node ${process.versions.node}`
  console.log(
    `\nRabbitMQ ${await node.admin.version()} on the same ${machine}; median of ${runs}.\n\n${table.join("\n")}`
  )
} finally {
  await node.dispose()
}
