# From a folder of images to a SavedModel that has passed its gate. Copy this file and train.py, and change the settings.
# It needs tfprep with its `tensorflow` extra. As it stands, it runs on tfprep's sample data.
#
#   make                a classifier
#   make segmentation   a segmenter, with train_masks.py

SOURCE := ../sample_data/images
CONVERT_FLAGS := --size 28 --channels 1
TRAIN_FLAGS := --epochs 20
TEST_SPLIT := test
MIN_ACCURACY := 0.5

SCENES = $(BUILD)/scenes
MIN_MIOU := 0.6

BUILD := build
DATA := $(BUILD)/data
MODEL := $(BUILD)/model
MASKS := $(BUILD)/segmentation

TFPREP ?= tfprep
PYTHON ?= python3

# A step that fails or is interrupted loses its target, so the next run does it again.
.DELETE_ON_ERROR:
.PHONY: all segmentation clean

all: $(BUILD)/batch.png $(BUILD)/export.json

# The manifest is written last, so it stands for the whole dataset. The depfile makes it depend on every
# image and folder of the source.
$(DATA)/manifest.json: $(BUILD)/data.d $(firstword $(MAKEFILE_LIST))
	$(TFPREP) convert "$(SOURCE)" $(DATA) $(CONVERT_FLAGS) --depfile $(BUILD)/data.d

$(BUILD)/data.d:
-include $(BUILD)/data.d

# The checksum's file keeps its time while the dataset stays the same, so a touched photo trains nothing again.
# The empty recipe with a + makes Make look at that time again after convert.
$(DATA)/dataset.checksum $(MASKS)/data/dataset.checksum: %/dataset.checksum: %/manifest.json ; +

$(BUILD)/data-check.json: $(DATA)/dataset.checksum
	$(TFPREP) verify $(DATA) --json > $@

$(BUILD)/batch.png: $(BUILD)/data-check.json
	$(TFPREP) batch-preview $(DATA) --batches 1 --out $@

$(MODEL)/saved_model.pb: $(BUILD)/data-check.json train.py $(firstword $(MAKEFILE_LIST))
	$(PYTHON) train.py $(DATA) $(MODEL) --test-split $(TEST_SPLIT) $(TRAIN_FLAGS)

# Each export gets a new numbered directory, so the target is a file that describes it. A model that misses
# the gate is not published, and removes no older version.
# The normalization comes from the recipe that train.py saved.
$(BUILD)/export.json: $(MODEL)/saved_model.pb
	$(TFPREP) export $(BUILD)/serving --data $(DATA) --model $(MODEL) \
		--split $(TEST_SPLIT) --min-accuracy $(MIN_ACCURACY) --keep 3 --json > $@

# The same chain for masks. SCENES is any folder with images/ and masks/ in each split. This one is generated.
segmentation: $(MASKS)/mistakes.html

$(BUILD)/scenes/class_names.txt: make_scenes.py
	$(PYTHON) make_scenes.py "$(SOURCE)" $(@D)

$(MASKS)/data/manifest.json: $(MASKS)/data.d $(SCENES)/class_names.txt
	$(TFPREP) convert $(SCENES) $(@D) --size 56 --depfile $(MASKS)/data.d

$(MASKS)/data.d:
-include $(MASKS)/data.d

$(MASKS)/model/saved_model.pb: $(MASKS)/data/dataset.checksum train_masks.py
	$(PYTHON) train_masks.py $(<D) $(@D)

$(MASKS)/export.json: $(MASKS)/model/saved_model.pb
	$(TFPREP) export $(MASKS)/serving --data $(MASKS)/data --model $(<D) \
		--split $(TEST_SPLIT) --min-miou $(MIN_MIOU) --keep 3 --json > $@

$(MASKS)/mistakes.html: $(MASKS)/export.json
	$(TFPREP) verify $(MASKS)/serving --data $(MASKS)/data --split $(TEST_SPLIT) --out $@

clean:
	rm -rf $(BUILD)
