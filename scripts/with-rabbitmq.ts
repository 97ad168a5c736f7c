// Runs a TypeScript program with RABBITMQ_URL set to a private broker that lasts as long as the program does.
import { startNode } from "./rabbitmq/launch.ts"
import { spawnTethered } from "./system/process.ts"

console.error("Starting a private RabbitMQ...")
const node = await startNode().catch((error: Error) => {
  console.error(error.message)
  process.exit(1)
})

const program = spawnTethered(process.execPath, ["--import", "tsx", ...process.argv.slice(2)], {
  env: { ...process.env, RABBITMQ_URL: node.url }
})
program.stdout.pipe(process.stdout)
program.stderr.pipe(process.stderr)
// The broker stays up while the program drains.
for (const signal of ["SIGINT", "SIGTERM"] as const) process.on(signal, () => program.signal(signal))

process.exitCode = (await program.exited).code ?? 1
await node.dispose()
