import { randomUUID } from "node:crypto"
import { loopback, reservePort } from "../system/port.ts"
import { makeTempDirectory, spawnTethered } from "../system/process.ts"
import { findRabbitMQ, type Installation } from "./find.ts"
import { type NodeOptions, prepareNode, type RabbitNode, type Site } from "./node.ts"

export interface LaunchOptions extends NodeOptions {
  /** The RabbitMQ to run. By default, what `findRabbitMQ()` gives. */
  readonly installation?: Installation
}

export interface Launched {
  /** Kills every process and deletes the data. The same happens if this process ends first, in whatever way. */
  readonly dispose: () => Promise<void>
}

export interface RabbitCluster {
  readonly nodes: readonly [RabbitNode, RabbitNode, RabbitNode]
}

const inheritedEnv = (): NodeJS.ProcessEnv =>
  Object.fromEntries(Object.entries(process.env).filter(([name]) => !/^(RABBITMQ|ERL)_/.test(name)))

const launch = async <A extends object>(
  options: LaunchOptions,
  body: (startNode: (name: string, config?: ReadonlyArray<string>) => Promise<RabbitNode>) => Promise<A>
): Promise<A & Launched> => {
  const installation = options.installation ?? (await findRabbitMQ())
  const directory = makeTempDirectory()
  const finalizers: Array<() => unknown> = [directory.remove]
  const dispose = async () => {
    for (const finalize of finalizers.splice(0).reverse()) await finalize()
  }
  const takePort = async () => {
    const { port, release } = await reservePort()
    finalizers.push(release)
    return port
  }
  try {
    const env = {
      ...inheritedEnv(),
      ...installation.env,
      ERL_EPMD_ADDRESS: loopback,
      ERL_EPMD_PORT: String(await takePort()),
      // An epmd that Erlang starts is a daemon, and would outlive us.
      ERL_FLAGS: "-start_epmd false -kernel inet_dist_use_interface {127,0,0,1}",
      ERL_CRASH_DUMP_SECONDS: "0",
      RABBITMQ_SCHEDULER_BUSY_WAIT_THRESHOLD: "none"
    }
    const epmd = spawnTethered("epmd", [], { env })
    finalizers.push(() => epmd.end("SIGKILL"))
    const site: Site = { server: installation.server, env, directory: directory.path, cookie: randomUUID(), takePort }
    const started = await body(async (name, config = []) => {
      const node = await prepareNode(site, name, { ...options, config: [...config, ...(options.config ?? [])] })
      finalizers.push(node.kill)
      await node.start()
      return node
    })
    return { ...started, dispose }
  } catch (error) {
    await dispose()
    throw error
  }
}

/** Starts a private RabbitMQ on free loopback ports, with no plugins. */
export const startNode = (options: LaunchOptions = {}): Promise<RabbitNode & Launched> =>
  launch(options, (start) => start("rabbit@localhost"))

/** Starts three private nodes as one cluster. */
export const startCluster = (options: LaunchOptions = {}): Promise<RabbitCluster & Launched> =>
  launch(options, async (start) => {
    const name = (index: number) => `rabbit${index}@localhost`
    // Each node is told only of those that are already up, so that none waits for a peer or starts a rival cluster.
    const join = (index: number) =>
      start(name(index), [
        "cluster_formation.peer_discovery_backend = classic_config",
        ...Array.from({ length: index }, (_, i) => `cluster_formation.classic_config.nodes.${i + 1} = ${name(i + 1)}`)
      ])
    return { nodes: [await join(1), await join(2), await join(3)] as const }
  })
