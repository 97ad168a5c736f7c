// Contenders, each in a plain Node process of its own.
import { type ChildProcess, fork } from "node:child_process"
import { join } from "node:path"
import type { Scenario, Variant } from "./scenarios.ts"

export interface Entrant {
  readonly name: string
  readonly module: string
  /** Only this library's entrants have one. */
  readonly variant?: Variant
}

export const CEILING = "ceiling"

export const entrantsOf = (scenario: Scenario): ReadonlyArray<Entrant> => [
  ...scenario.variants.map((variant) => ({ name: variant.title, module: "./ours.mjs", variant })),
  ...[...scenario.peers, ...(scenario.ceiling ? [CEILING] : [])].map((name) => ({
    name,
    module: name === CEILING && scenario.kind === "import" ? "effect" : `./peers/${name}.mjs`
  }))
]

export type Reply = Readonly<Record<string, number>>

export interface Contender {
  readonly entrant: Entrant
  /** What it said when it had loaded its client. */
  readonly loaded: Reply
  readonly ask: (message: object | string) => Promise<Reply>
  readonly end: () => void
}

const reply = (child: ChildProcess, name: string): Promise<Reply> =>
  new Promise((resolve, reject) => {
    const exited = (code: number | null) => reject(new Error(`${name} exited with ${code}`))
    child.once("exit", exited).once("message", (message: Reply) => {
      child.off("exit", exited)
      resolve(message)
    })
  })

export const startContender = async (entrant: Entrant, execArgv: ReadonlyArray<string>): Promise<Contender> => {
  const program = join(import.meta.dirname, "contender.mjs")
  const child = fork(program, [entrant.module, entrant.variant?.preload ?? ""], {
    execArgv: [...execArgv],
    stdio: ["ignore", "ignore", "inherit", "ipc"]
  })
  return {
    entrant,
    loaded: await reply(child, entrant.name),
    ask: (message) => {
      child.send(message)
      return reply(child, entrant.name)
    },
    end: () => void (child.connected && child.disconnect())
  }
}
