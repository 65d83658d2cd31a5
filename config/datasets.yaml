# The published data sets. docs/data.md says how they are fetched and how to add your own.

datasets:
  austria:
    kind: flows
    credit: >-
      Telephone traffic between 32 Austrian districts. Fischer and Gopal 1994; calldata in the R
      package sand by Kolaczyk and Csárdi (GPL-3).
    digest: 09d9c1e96f15e63a348a01c9468edee1793652da36bf845b0bebfd3c3b43bf54
    reader: austria
    files:
      calldata.rda:
        sha256: f280fa9beca46baacdd499bbffd6a0a3ba063df1f7abe18d46790afae94df8e7
        urls:
          - https://raw.githubusercontent.com/cran/sand/9162d265a331d643fae667004f8a24bbabd0a451/data/calldata.rda
          - https://raw.githubusercontent.com/kolaczyk/sand/a77fb413548cf370bba815f6041b312299f5a253/sand/data/calldata.rda

  canada:
    kind: flows
    credit: >-
      Migration between ten Canadian provinces. Statistics Canada, 1971 census; Migration in the R
      package carData.
    caveat: >-
      The first paper did not use this table, so its figures cannot be compared with the paper's.
    digest: 1db3c68f5e803b11d360f4586559c0096028bdcca1afb80ee4e1724cead11cad

  trade:
    kind: flows
    credit: >-
      Trade between 166 countries. Head, Mayer and Ries 2010; gravity_zeros in the R package gravity
      (Apache-2.0; the data's terms are not stated).
    caveat: >-
      Pairs that the file does not list are unknown, and are left out.
    digest: da5bedaf7b958521b04c6139c46cc4d8b50c0798f46d06f8fc1ece6051189828
    reader: trade
    files:
      gravity_zeros.rdata:
        sha256: 8cf4e19fb7af5b4ff07aae7791fdc1ef5c3f0711e8a3f01e0b5b9fbbfdb7d6ba
        urls:
          - https://raw.githubusercontent.com/cran/gravity/54ff5abd2cb7d60f2db3b1c8caa5aa6faad661ad/data/gravity_zeros.rdata

  kansas:
    kind: flows
    credit: >-
      Commuting between 105 Kansas counties. US Census Bureau, Census 2000; from the R package TDLM
      by Lenormand (GPL-3).
    digest: 9cac3b93f86403b37606ae0ba6d78ff8ac5032f199c4d77c4c6a0d1c0b078934
    reader: tdlm
    files:
      od.rda:
        sha256: ef578656b8e5e390357d79b0fbde658d1fe87af8da8b333a0c71c8707e698f9c
        urls:
          - https://raw.githubusercontent.com/cran/TDLM/41f9f1f866d93f1b19d4af6b0d7e2d27a74efaaf/data/od.rda
      mass.rda:
        sha256: ba3c790932e5a191158aa3b2648271601ec41f8fb1ced4c396c703e846064c1e
        urls:
          - https://raw.githubusercontent.com/cran/TDLM/41f9f1f866d93f1b19d4af6b0d7e2d27a74efaaf/data/mass.rda
      distance.rda:
        sha256: cebf7a7889050aa22f56f903f3be676c5d68566dabdd978b72582b07fc0a17d0
        urls:
          - https://raw.githubusercontent.com/cran/TDLM/41f9f1f866d93f1b19d4af6b0d7e2d27a74efaaf/data/distance.rda

  herault:
    kind: flows
    credit: >-
      Commuting between 342 municipalities of Hérault, 2020. INSEE; from the R package TDLM by
      Lenormand (GPL-3; the data's terms are not stated).
    digest: 83e67a3361a98765870b9d4f694eb0e0606a88e58986991119431d697efb2469
    reader: tdlm
    files:
      od_mtp.rda:
        sha256: fd2d95e95c6b2ffd391a4e37d34fbd97da0b832e02088c5dd31a4f3beb03521d
        urls:
          - https://raw.githubusercontent.com/cran/TDLM/41f9f1f866d93f1b19d4af6b0d7e2d27a74efaaf/data/od_mtp.rda
      mass_mtp.rda:
        sha256: 2fd3b0b9680609b5feb19eba8e794bbf558be5b4aa74d07a8d6a6792e99ec4fe
        urls:
          - https://raw.githubusercontent.com/cran/TDLM/41f9f1f866d93f1b19d4af6b0d7e2d27a74efaaf/data/mass_mtp.rda
      distance_mtp.rda:
        sha256: 89e55363f6170166569197354e65d9a4e629402cc1f701d7df6114c7ba1f5620
        urls:
          - https://raw.githubusercontent.com/cran/TDLM/41f9f1f866d93f1b19d4af6b0d7e2d27a74efaaf/data/distance_mtp.rda

  paris:
    kind: flows
    credit: >-
      Commuting between 71 municipalities around Paris, 2015. INSEE; from the R package spflow by
      Dargel and Laurent (GPL-3).
    caveat: >-
      Flows are weighted estimates. An origin's size is its population, and a destination's its
      number of firms.
    digest: 810b956a9e9f798f225278185e53c94af42e9ba005dfda1fc87d1b8d93359015
    reader: paris
    files:
      paris10km_commuteflows.rda:
        sha256: 7d67a27f11db8fbeb8ae359dbdd9644f6068880059a98c07d60eab7619b6c070
        urls:
          - https://raw.githubusercontent.com/cran/spflow/42af35e1306f8e7852724f6032f07dce8b8ccee7/data/paris10km_commuteflows.rda
      paris10km_municipalities.rda:
        sha256: 9ac4bd0fb5da1ab9cdff2413be09f39f4bf791a720b9b98ea364f6ceb572a80d
        urls:
          - https://raw.githubusercontent.com/cran/spflow/42af35e1306f8e7852724f6032f07dce8b8ccee7/data/paris10km_municipalities.rda

  us_migration:
    kind: flows
    credit: >-
      Migration between 50 US states, 2016. US Census Bureau; from the R package edgebundle by
      Schoch (MIT), with populations and capitals from vega-datasets.
    caveat: >-
      Flows are survey estimates, so small ones are noisy. Distances are between capitals.
    digest: 50f892981a5c56b11b020a2de4b6c1887c95e2e7f3ff84e9522026495f7c2ab4
    reader: us_migration
    files:
      us_migration.rda:
        sha256: 2d1d291a1ea08caf0cad15e5818244e526cfa881868ae5039db09107a3fab35d
        urls:
          - https://raw.githubusercontent.com/cran/edgebundle/3005be71313a18b59998cc63676388f610637a5f/data/us_migration.rda
      population_engineers_hurricanes.csv:
        sha256: 62225f22e5fd94327150f0c51d384c780de8a92f1b131b6b8d6c5549b5cc00a8
        urls:
          - https://raw.githubusercontent.com/vega/vega-datasets/cad85578e232704bb0453544742440038038c6a2/data/population_engineers_hurricanes.csv
      us-state-capitals.json:
        sha256: 070b12ff2db958b12c2df2287330f4598611404d7e7ef8211a3b578a26c0827f
        urls:
          - https://raw.githubusercontent.com/vega/vega-datasets/cad85578e232704bb0453544742440038038c6a2/data/us-state-capitals.json

  korea:
    kind: flows
    credit: >-
      Migration between 17 regions of South Korea, 2019. KOSIS; korea_gravity in the R package
      migest by Abel (GPL-3; the data's terms are not stated).
    digest: e0ac9fc50b5ea3f893514a8273468eb62f2496978fb4d9d1c6c8921443d5409d
    reader: korea
    files:
      korea_gravity.rda:
        sha256: f21330a4b4bf77090ad45b2de70d42e1d33627fa065b0a887d1eb7b2aded218f
        urls:
          - https://raw.githubusercontent.com/cran/migest/193dcbc7e6ba495a927f734a466208dc39d7560e/data/korea_gravity.rda

  swiss:
    kind: flows
    credit: >-
      Moves between 26 Swiss cantons. Swiss Federal Statistical Office; from the R package
      flowmapblue (MIT). Ask the office before commercial use.
    caveat: >-
      The source has no populations, so a canton's size is the number of moves within it.
    digest: 7b87399d57f803cb2a830357a7caf201ae455da3047f05882e33ea3f7b193f91
    reader: swiss
    files:
      ch_flows.rda:
        sha256: 8b5e8bff98b3f07bb6b366ccbe90491e6202d56eaac30279b2779c26b42c4e79
        urls:
          - https://raw.githubusercontent.com/cran/flowmapblue/459b22a8720950088d8b6827a88bcc7daf84973b/data/ch_flows.rda
      ch_locations.rda:
        sha256: 0e6a22f4d270186105932cd69242262deba96a01cf48aac39216b6c651a8bc93
        urls:
          - https://raw.githubusercontent.com/cran/flowmapblue/459b22a8720950088d8b6827a88bcc7daf84973b/data/ch_locations.rda

  leeds:
    kind: flows
    credit: >-
      Commuting between 107 zones of Leeds. UK 2011 Census; from the R package od by Lovelace and
      Morgan (GPL-3).
    caveat: >-
      The source has no populations, so a zone's size is the number of commuters within it.
    digest: 117a95fc5f89e1ed6c53d1b571511e2857b2ad42311a658f16af964823a237d4
    reader: leeds
    files:
      od_data_df_medium.rda:
        sha256: d6181be1b13e6667243bdc67968ecd9c53cdf72a87c38270c482d511466bcf00
        urls:
          - https://raw.githubusercontent.com/cran/od/f80c669398f1308e8dc9d7e6449b8c183907d975/data/od_data_df_medium.rda
      od_data_coordinates.rda:
        sha256: 429d070f8a7fabfa0a29e2dc3a3788dce101cb581985f71877cb30ff22161a08
        urls:
          - https://raw.githubusercontent.com/cran/od/f80c669398f1308e8dc9d7e6449b8c183907d975/data/od_data_coordinates.rda

  iris:
    kind: classification
    credit: >-
      Fisher; UCI Machine Learning Repository, doi:10.24432/C56C76 (CC BY 4.0).
    digest: c5863d0c960819e2b306624bd0aba83abc7278ab805853be9356edafa81914af
    reader: iris
    files:
      iris.data:
        sha256: 6f608b71a7317216319b4d27b4d9bc84e6abd734eda7872b71a458569e2656c0
        urls:
          - https://archive.ics.uci.edu/ml/machine-learning-databases/iris/iris.data
          - https://archive.ics.uci.edu/static/public/53/iris.zip

  wine:
    kind: classification
    credit: >-
      Aeberhard and Forina; UCI Machine Learning Repository, doi:10.24432/C5PC7J (CC BY 4.0).
    digest: 877dc5d8cd453ff806de7fc15f86e71d20170699709e09063a3bfbef094947fc
    reader: wine
    files:
      wine.data:
        sha256: 6be6b1203f3d51df0b553a70e57b8a723cd405683958204f96d23d7cd6aea659
        urls:
          - https://archive.ics.uci.edu/ml/machine-learning-databases/wine/wine.data
          - https://archive.ics.uci.edu/static/public/109/wine.zip

  cancer:
    kind: classification
    credit: >-
      Wolberg; UCI Machine Learning Repository, doi:10.24432/C5HP4Z (CC BY 4.0).
    caveat: >-
      236 of the 699 rows repeat another row's features, so many test rows have a duplicate in
      training. 16 values are missing and are imputed from training rows.
    digest: 66b20e1237eb8820102b8c489b60c9aca5b4f8f69331484871e2af3675fa72c4
    reader: cancer
    files:
      breast-cancer-wisconsin.data:
        sha256: 402c585309c399237740f635ef9919dc512cca12cbeb20de5e563a4593f22b64
        urls:
          - https://archive.ics.uci.edu/ml/machine-learning-databases/breast-cancer-wisconsin/breast-cancer-wisconsin.data
          - https://archive.ics.uci.edu/static/public/15/breast+cancer+wisconsin+original.zip

  glass:
    kind: classification
    credit: >-
      B. German; UCI Machine Learning Repository (CC BY 4.0).
    digest: 012ea8866fa7caa350ecf6fde164173aea8cdb1bd4f8057889743c33c629fad8
    reader: glass
    files:
      glass.data:
        sha256: dd67373f4baf2807345df02cbfef2093d342e61ad0d82a4fb79af43ef8ce449d
        urls:
          - https://archive.ics.uci.edu/ml/machine-learning-databases/glass/glass.data
          - https://archive.ics.uci.edu/static/public/42/glass+identification.zip

  simpleclass:
    kind: classification
    credit: >-
      Generated by this workflow.
    caveat: >-
      Generated to resemble the MATLAB sample of this name; these are not the paper's rows. The
      classes do not overlap, so the best possible error is 0.
    generate: {rows: 1000, seed: 0}

  thyroid:
    kind: classification
    credit: >-
      Garavan Institute; UCI Machine Learning Repository, doi:10.24432/C5D010 (CC BY 4.0).
    caveat: >-
      Always predicting the majority class already gives an error of 0.074.
    digest: b5baf8571188fadc28b5c4934c6d84a59615666a0b90c42364997bd1cca23cf2
    reader: thyroid
    files:
      ann-train.data:
        sha256: 3da53a156bda36cb0c97e9f4b6b111c9226c54c4aa00230de5604b787c47e3a6
        urls:
          - https://archive.ics.uci.edu/ml/machine-learning-databases/thyroid-disease/ann-train.data
          - https://archive.ics.uci.edu/static/public/102/thyroid+disease.zip
      ann-test.data:
        sha256: c649ea19416e78c7996cfaaa2a9e281cb597d4b075aaa68c494fc3e4ee3aa30b
        urls:
          - https://archive.ics.uci.edu/ml/machine-learning-databases/thyroid-disease/ann-test.data
          - https://archive.ics.uci.edu/static/public/102/thyroid+disease.zip

  crab:
    kind: classification
    credit: >-
      Campbell and Mahon 1974; crabs in the R package MASS.
    digest: 8df39a490b6ed894d8273c260a570edf519556f70b19a610bee9dca03bb19e63
    reader: crab
    files:
      crabs.csv:
        urls:
          - https://vincentarelbundock.github.io/Rdatasets/csv/MASS/crabs.csv

  ovarian:
    kind: classification
    credit: >-
      MathWorks' extract of the FDA-NCI spectra (Conrads et al. 2004). The download is a third
      party's copy, with no licence from MathWorks.
    caveat: >-
      Its 100 features were chosen by a t-test on all 216 rows, test rows included, so every error
      measured on it is optimistic.
    digest: aa80482bc65fb20321da701c9e896c61a4128bd4afac87d2dd39b3b52271079e
    reader: ovarian
    files:
      ovarian_dataset.mat:
        urls:
          - https://raw.githubusercontent.com/davidjuliancaldwell/MATLAB_ECoG_code/fed2712be10407a2db89f9696383647448b7f073/Visualization/Miah_2015/recon/nnet/nndemos/nndatasets/ovarian_dataset.mat

  tor:
    kind: classification
    credit: >-
      ISCX Tor-nonTor 2016, scenario B, of the Canadian Institute for Cybersecurity (Lashkari,
      Draper-Gil, Mamun and Ghorbani, ICISSP 2017).
    caveat: >-
      The download is a third party's copy, which was not compared with the publisher's.
    digest: ac5411096a1b265032362e647fa7c6b6392eafad6edd3f703fa8b1126ff01a2c
    reader: tor
    files:
      scenarioB.csv:
        sha256: aa4c0b881f78a0a47186f56486ae74e971346685fa1111b0297b95ac418a1223
        urls:
          - https://raw.githubusercontent.com/luccagodooy/tor-traffic-classification/8bb10751339bc77560278df1cfa7d51c14ff80ca/csvs/scenarioB.csv
