// Medians, spreads and ratios, as Markdown.
import { CEILING, type Entrant, type Reply } from "./contenders.ts"
import type { Scenario } from "./scenarios.ts"

export interface Result {
  readonly entrant: Entrant
  readonly replies: ReadonlyArray<Reply>
}

interface Measure {
  readonly field: string
  readonly unit: string
  readonly scale?: number
  readonly suffix?: string
}

const rate: Measure = { field: "rate", unit: "/s" }

const measures: Partial<Record<Scenario["kind"], ReadonlyArray<Measure>>> = {
  latency: ["p50", "p99"].map((field) => ({ field, unit: " ms", suffix: `, ${field}` })),
  reconnect: [{ field: "millis", unit: " ms" }],
  memory: [{ field: "peakKiB", unit: " MiB", scale: 1 / 1024 }],
  import: [{ field: "importMillis", unit: " ms" }]
}

const valuesOf = ({ replies }: Result, field: string): Array<number> =>
  replies.map((reply) => reply[field] ?? NaN).sort((a, b) => a - b)

const median = (result: Result, field: string): number => {
  const values = valuesOf(result, field)
  return ((values[(values.length - 1) >> 1] ?? NaN) + (values[values.length >> 1] ?? NaN)) / 2
}

const figure = (value: number): string => value.toLocaleString("en-US", { maximumSignificantDigits: 3 })

/** The median, and half the range as a share of it. */
const summary = (result: Result, { field, scale = 1, unit }: Measure): string => {
  const values = valuesOf(result, field)
  const spread = ((values.at(-1) ?? NaN) - (values[0] ?? NaN)) / 2 / median(result, field)
  return `${figure(median(result, field) * scale)}${unit} ±${Math.round(spread * 100)}%`
}

const costs = (scenario: Scenario, result: Result): string => {
  const memory = `${figure(median(result, "peakKiB") / 1024)} MiB`
  if (scenario.kind === "memory") return `peak grew ${median(result, "growth").toFixed(2)}x in the second half`
  return scenario.count === 1 ? memory : `${figure(median(result, "cpuMicros") / scenario.count)} µs, ${memory}`
}

export const header = [
  "| Work | effect-rabbitmq | Best peer | Ratio | Target | Ceiling | CPU a message and peak memory: ours; the peer's |",
  "| --- | --- | --- | --- | --- | --- | --- |"
].join("\n")

/** One row for each variant of this library. A ratio above 1 is in its favour. */
export const rows = (scenario: Scenario, results: ReadonlyArray<Result>): Array<string> =>
  (measures[scenario.kind] ?? [rate]).flatMap((measure) => {
    const score = (result: Result): number => median(result, measure.field) ** (measure === rate ? 1 : -1)
    const ceiling = results.find(({ entrant }) => entrant.name === CEILING)
    const [best] = results
      .filter((result) => result.entrant.variant === undefined && result !== ceiling)
      .sort((a, b) => score(b) - score(a))
    return results.flatMap((result) => {
      const { variant } = result.entrant
      if (variant === undefined || best === undefined) return []
      const ratio = score(result) / score(best)
      const cells = [
        variant.title + (measure.suffix ?? ""),
        summary(result, measure),
        `${best.entrant.name} ${summary(best, measure)}`,
        `${ratio.toFixed(2)}x`,
        `${Number(variant.must.toFixed(2))}x ${ratio >= variant.must ? "met" : "**missed**"}`,
        ceiling === undefined || variant.preload !== undefined ? "" : `${(score(ceiling) / score(best)).toFixed(2)}x`,
        `${costs(scenario, result)}; ${costs(scenario, best)}`
      ]
      return [`| ${cells.join(" | ")} |`]
    })
  })

/** Every contender's own figures. */
export const details = (scenario: Scenario, results: ReadonlyArray<Result>): Array<string> =>
  results.map((result) => {
    const figures = (measures[scenario.kind] ?? [rate]).map((measure) => summary(result, measure))
    return `  ${figures.join(", ").padEnd(30)} ${costs(scenario, result).padEnd(22)} ${result.entrant.name}`
  })
