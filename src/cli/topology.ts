// `topology`: what a module's exported definitions stand for, with no broker.
import * as Argument from "effect/cli/Argument"
import * as Command from "effect/cli/Command"
import * as Flag from "effect/cli/Flag"
import * as Effect from "effect/Effect"
import * as Predicate from "effect/Predicate"
import { pathToFileURL } from "node:url"
import { label } from "../internal/format/delays.ts"
import { describe } from "../internal/telemetry/causes.ts"
import * as Topology from "../Topology.ts"
import * as Flags from "./flags.ts"
import { print, Problem } from "./output.ts"

const isSource = (value: unknown): value is Topology.Source =>
  Predicate.isTagged(value, "WorkQueue") ||
  Predicate.isTagged(value, "Exchange") ||
  (Predicate.isObject(value) && ["exchanges", "queues", "bindings"].every((key) => Array.isArray(value[key])))

/** Definitions may be exported in a list or a record, which CommonJS puts inside one more. */
const sourcesIn = (value: unknown, levels: number): Array<Topology.Source> => {
  if (isSource(value)) return [value]
  if (levels === 0 || typeof value !== "object" || value === null) return []
  return Object.values(value).flatMap((item) => sourcesIn(item, levels - 1))
}

const load = (path: string): Effect.Effect<unknown, Problem> =>
  Effect.tryPromise({
    try: () => import(pathToFileURL(path).href),
    catch: (error) => {
      const why = describe(error).message.replace(/ imported from \S*cli[\\/]topology\.\w+$/, "")
      return new Problem({ message: `Cannot load "${path}": ${why}` })
    }
  })

const definitions = ({ bindings, exchanges, queues }: Topology.Topology, vhost: string): Array<string> => {
  const document = {
    vhosts: [{ name: vhost }],
    exchanges: exchanges.map((exchange) => ({ ...exchange, vhost, auto_delete: false, internal: false })),
    queues: queues.map((queue) => ({ ...queue, vhost, durable: true, auto_delete: false })),
    bindings: bindings.map((binding) => ({
      source: binding.exchange,
      destination: binding.queue,
      destination_type: "queue",
      routing_key: binding.routingKey,
      arguments: binding.arguments,
      vhost
    }))
  }
  const exact = (_: string, value: unknown): unknown => (typeof value === "bigint" ? JSON.rawJSON(`${value}`) : value)
  return JSON.stringify(document, exact, 2).split("\n")
}

/** Mermaid reads HTML and Markdown even between quotes. */
const quoted = (text: string): string =>
  `"${text.replace(/[^\p{L}\p{N} _.,:/=-]/gu, (character) => `#${character.codePointAt(0)};`)}"`

const mermaid = ({ bindings, exchanges, queues }: Topology.Topology): Array<string> => {
  const nodes = new Map<string, string>()
  const node = (shape: string): string => nodes.getOrInsert(shape, `n${nodes.size}`)
  const queueNode = (name: string): string => node(`[${quoted(name)}]`)
  const exchangeNode = (name: string): string => node(`{{${quoted(name || "default exchange")}}}`)
  for (const { name } of exchanges) exchangeNode(name)
  for (const { name } of queues) queueNode(name)

  const routed = bindings.map(({ exchange, queue, routingKey }) => {
    const key = routingKey === "" || routingKey === queue ? "" : `|${quoted(routingKey)}|`
    return `${exchangeNode(exchange)} -->${key} ${queueNode(queue)}`
  })
  const onward = queues.flatMap(({ arguments: table, name }) => {
    const [exchange, key, ttl] = ["dead-letter-exchange", "dead-letter-routing-key", "message-ttl"].map(
      (argument) => table[`x-${argument}`]
    )
    if (typeof exchange !== "string") return []
    const bound = bindings.find((binding) => binding.exchange === exchange && binding.routingKey === key)
    const target = bound === undefined ? exchangeNode(exchange) : queueNode(bound.queue)
    const when = typeof ttl === "number" ? `after ${label(ttl)}` : "dead letters"
    return [`${queueNode(name)} -.->|${quoted(when)}| ${target}`]
  })
  const lines = [...[...nodes].map(([shape, id]) => id + shape), ...routed, ...onward]
  return ["flowchart LR", ...lines.map((line) => `  ${line}`)]
}

export const topology = Command.make(
  "topology",
  {
    module: Argument.String("module").pipe(Argument.withDescription("A file that exports definitions. It is run")),
    format: Flags.optional(Flag.Literals("format", ["json", "mermaid"]), "Default: json"),
    vhost: Flags.optional(Flags.text("vhost"), "For the JSON. Default: /")
  },
  Effect.fnUntraced(function* ({ format, module, vhost = "/" }) {
    const sources = sourcesIn(yield* load(module), 3)
    if (sources.length === 0) {
      return yield* new Problem({ message: `"${module}" exports no WorkQueue, Exchange or Topology` })
    }
    const all = Topology.of(...sources)
    yield* print(format === "mermaid" ? mermaid(all) : definitions(all, vhost))
  })
).pipe(
  Command.withDescription("Print a module's definitions as RabbitMQ JSON or a diagram"),
  Command.withExamples([
    { command: "effect-rabbitmq topology dist/queues.js > definitions.json", description: "For import_definitions" },
    { command: "effect-rabbitmq topology dist/queues.js --format mermaid", description: "A diagram" }
  ])
)
