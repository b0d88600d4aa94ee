import apache_beam as beam

with beam.Pipeline(argv=["--runner=trionode.integrations.beam.TrionodeRunner"]) as pipeline:
    (
        pipeline
        | beam.Create(["to be or not to be", "that is the question"])
        | beam.FlatMap(str.split)
        | beam.combiners.Count.PerElement()
        | beam.Map(print)  # what workers print reaches the driver's standard error
    )
print(pipeline.result.state)
