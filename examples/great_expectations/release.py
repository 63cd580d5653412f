"""Tags a dataset's latest version, if its columns meet a Great Expectations suite."""

import argparse
import sys

import great_expectations as gx
import great_expectations.expectations as gxe

import batchwell as bw

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("dataset", help="a dataset with the columns label and path")
parser.add_argument("tag")
args = parser.parse_args()

context = gx.get_context(mode="ephemeral")
suite = gx.ExpectationSuite(
    name="release",
    expectations=[
        gxe.ExpectTableRowCountToBeBetween(min_value=1),
        gxe.ExpectColumnValuesToNotBeNull(column="label"),
        gxe.ExpectColumnUniqueValueCountToBeBetween(column="label", min_value=2),
        gxe.ExpectColumnValuesToBeUnique(column="path"),
    ],
)
asset = context.data_sources.add_pandas("batchwell").add_dataframe_asset("columns")

# `ds` keeps its version, so a commit that lands during the validation does not get the tag.
ds = bw.open(args.dataset)
frame = ds.to_arrow(["_id", "label", "path"]).to_pandas().set_index("_id")
batch = asset.add_batch_definition_whole_dataframe("version").get_batch({"dataframe": frame})
validation = batch.validate(suite)

for check in validation.results:
    if not check.success:
        config, rows = check.expectation_config, check.result.get("partial_unexpected_index_list")
        found = f"ids {[row['_id'] for row in rows]}" if rows else check.result
        print(f"{config.kwargs.get('column', 'The table')} fails {config.type}: {found}")
if not validation.success:
    sys.exit(f"Version {ds.version} is not tagged.")
ds.tag(args.tag)
print(f"Version {ds.version} is now {args.tag}.")
