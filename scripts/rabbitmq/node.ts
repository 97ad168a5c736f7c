import { mkdir, writeFile } from "node:fs/promises"
import { join } from "node:path"
import { setTimeout as sleep } from "node:timers/promises"
import { loopback } from "../system/port.ts"
import { spawnTethered, type TetheredProcess } from "../system/process.ts"
import { type Admin, makeAdmin } from "./admin.ts"
import { type ClientCertificates, makeCertificates } from "./certificates.ts"

export interface NodeOptions {
  /** Extra lines of rabbitmq.conf. */
  readonly config?: ReadonlyArray<string>
  /** Adds a TLS listener with a private CA, valid for `localhost` and 127.0.0.1. `"mutual"` demands a client certificate. */
  readonly tls?: "server" | "mutual"
}

export interface RabbitNode {
  /** The Erlang name, as `Admin` reports it. */
  readonly name: string
  /** For `guest` on the default vhost. */
  readonly url: string
  readonly port: number
  readonly tls: (ClientCertificates & { readonly url: string; readonly port: number }) | undefined
  /** Lets another process reach this node through `makeAdmin`. */
  readonly controlSocket: string
  readonly admin: Admin
  /** Of the Erlang VM that is running, or that ran last. */
  readonly pid: () => number | undefined
  /** What the broker has logged since it last started. */
  readonly log: () => string
  /** Shuts down cleanly, keeping the data. */
  readonly stop: () => Promise<void>
  /** Sends SIGKILL, keeping the data. */
  readonly kill: () => Promise<void>
  /** Starts again with the same data and ports, and resolves once clients can connect. */
  readonly start: () => Promise<void>
  readonly restart: () => Promise<void>
}

/** What the nodes of one cluster share. */
export interface Site {
  readonly server: string
  readonly env: NodeJS.ProcessEnv
  readonly directory: string
  readonly cookie: string
  readonly takePort: () => Promise<number>
}

const bootTimeout = 120_000
const controlScript = join(import.meta.dirname, "control.erl")

const tlsConfig = (home: string, port: number, mutual: boolean): Array<string> => [
  `listeners.ssl.1 = ${loopback}:${port}`,
  `ssl_options.cacertfile = ${join(home, "ca.pem")}`,
  `ssl_options.certfile = ${join(home, "server.pem")}`,
  `ssl_options.keyfile = ${join(home, "server.key")}`,
  "ssl_options.verify = verify_peer",
  `ssl_options.fail_if_no_peer_cert = ${mutual}`
]

const awaitBoot = async (vm: TetheredProcess, admin: Admin): Promise<void> => {
  const deadline = Date.now() + bootTimeout
  while (!(await admin.evaluate<boolean>("rabbit:is_running()").catch(() => false))) {
    if (!vm.isRunning() || Date.now() > deadline) {
      const outcome = vm.isRunning() ? `was not up within ${bootTimeout / 1000} s` : "exited while starting"
      await vm.end("SIGKILL")
      throw new Error(`RabbitMQ ${outcome}:\n${vm.output()}`)
    }
    await sleep(50)
  }
}

// RabbitMQ saves the name of a new quorum queue up to 500 ms after confirming the declare, and a queue whose node is
// killed before that never recovers. This flushes that one table, and no message. A node that is down or frozen is left.
const saveQueueNames = (admin: Admin): Promise<void> =>
  Promise.race([
    admin.evaluate("dets:sync(ra_directory_reverse)").catch(() => {}),
    sleep(1000, undefined, { ref: false })
  ])

/** Writes a node's files and picks its ports. The node is not started. */
export const prepareNode = async (site: Site, name: string, options: NodeOptions): Promise<RabbitNode> => {
  const home = join(site.directory, name.replace(/@.*/, ""))
  await mkdir(home)
  const port = await site.takePort()
  const tls = options.tls && { port: await site.takePort(), ...(await makeCertificates(home)) }
  const controlSocket = join(home, "control")
  const env = {
    ...site.env,
    HOME: home,
    CONTROL_SCRIPT: controlScript,
    CONTROL_SOCKET: controlSocket,
    RABBITMQ_NODENAME: name,
    RABBITMQ_DIST_PORT: String(await site.takePort()),
    RABBITMQ_MNESIA_BASE: join(home, "data"),
    RABBITMQ_LOG_BASE: home,
    RABBITMQ_LOGS: "-",
    RABBITMQ_CONFIG_FILE: join(home, "rabbitmq.conf"),
    RABBITMQ_ADVANCED_CONFIG_FILE: join(home, "advanced.config"),
    RABBITMQ_ENABLED_PLUGINS_FILE: join(home, "enabled_plugins"),
    // Absent, so that the machine's own settings are not read.
    RABBITMQ_CONF_ENV_FILE: join(home, "rabbitmq-env.conf"),
    // The script then replaces itself with the VM, and signals reach the broker and not a shell.
    RABBITMQ_ALLOW_INPUT: "true"
  }
  const config = [
    `listeners.tcp.1 = ${loopback}:${port}`,
    ...(tls ? tlsConfig(home, tls.port, options.tls === "mutual") : []),
    ...(options.config ?? [])
  ]
  await writeFile(env.RABBITMQ_CONFIG_FILE, `${config.join("\n")}\n`)
  await writeFile(env.RABBITMQ_ENABLED_PLUGINS_FILE, "[].\n")
  // Channels check ack timeouts and forget cached permissions on this tick, which is a minute by default.
  await writeFile(env.RABBITMQ_ADVANCED_CONFIG_FILE, "[{rabbit, [{channel_tick_interval, 500}]}].\n")
  await writeFile(join(home, ".erlang.cookie"), site.cookie, { mode: 0o400 })

  const admin = makeAdmin(controlSocket)
  let vm: TetheredProcess | undefined
  const stop = async () => void (await vm?.end("SIGTERM"))
  const start = async () => {
    if (vm?.isRunning()) throw new Error(`${name} is already running`)
    const args = ["-noinput", "-eval", `ok = file:eval(os:getenv("CONTROL_SCRIPT"))`]
    vm = spawnTethered(site.server, args, { cwd: home, env })
    await awaitBoot(vm, admin)
  }
  return {
    name,
    url: `amqp://guest:guest@${loopback}:${port}`,
    port,
    tls: tls && { ...tls, url: `amqps://guest:guest@localhost:${tls.port}` },
    controlSocket,
    admin,
    pid: () => vm?.pid,
    log: () => vm?.output() ?? "",
    stop,
    kill: async () => {
      await saveQueueNames(admin)
      await vm?.end("SIGKILL")
    },
    start,
    restart: () => stop().then(start)
  }
}
