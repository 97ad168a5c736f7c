// `npm run chaos`. Exits with 0 if every rule held, 1 if one did not, and 2 if the run could not be made.
import { mkdtemp, rm, writeFile } from "node:fs/promises"
import { tmpdir } from "node:os"
import { join } from "node:path"
import { launchCluster } from "./cluster.ts"
import { parseOptions, usage } from "./options.ts"
import { report } from "./report.ts"
import { runChaos } from "./run.ts"

const main = async (): Promise<number> => {
  const { help, version, ...options } = parseOptions(process.argv.slice(2))
  if (help) return (console.log(usage), 0)
  console.error("Starting three RabbitMQ nodes...")
  const cluster = await launchCluster(version)
  const directory = await mkdtemp(join(tmpdir(), "effect-rabbitmq-chaos-"))
  let passed = false
  try {
    const outcome = await runChaos(cluster, { ...options, directory, log: console.error })
    const took = Math.round(performance.now() / 1000)
    console.log(`\nSeed ${options.seed}, RabbitMQ ${outcome.version}, Node ${process.versions.node}, ${took} s\n`)
    console.log(report(outcome))
    passed = outcome.violations.length === 0
    return passed ? 0 : 1
  } finally {
    if (passed) await rm(directory, { recursive: true })
    else {
      for (const { log, name } of cluster.nodes) await writeFile(join(directory, `${name}.log`), log())
      console.error(`The journals and logs are in ${directory}`)
    }
    await cluster.dispose()
  }
}

process.exitCode = await main().catch((error: Error) => (console.error(error.message), 2))
